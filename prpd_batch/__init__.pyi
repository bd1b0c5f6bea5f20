from .errors import PrpdError as PrpdError
from .jobs.alarms import update_alarms as update_alarms
from .jobs.browse import open_store as open_store
from .jobs.demo import demo as demo
from .jobs.diagnose import diagnose as diagnose
from .jobs.export import export as export
from .jobs.families import families as families
from .jobs.ingest import ingest as ingest
from .jobs.init import init as init
from .jobs.label import label as label
from .jobs.models import export_model as export_model
from .jobs.models import import_model as import_model
from .jobs.models import models as models
from .jobs.plot import phase_distributions as phase_distributions
from .jobs.plot import plot_pattern as plot_pattern
from .jobs.plot import plot_trend as plot_trend
from .jobs.promote import promote as promote
from .jobs.prune import prune as prune
from .jobs.report import report as report
from .jobs.run import run as run
from .jobs.score import score as score
from .jobs.separate import separate as separate
from .jobs.simulate import simulate as simulate
from .jobs.status import status as status
from .jobs.train import train as train
from .jobs.verify import verify as verify

__version__: str

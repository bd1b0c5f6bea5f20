"""Alarms in words, for the terminal and the pages alike."""

from collections.abc import Collection, Iterable, Sequence

from prpd_batch.alarms.records import (
    GROWTH_RULES,
    TOO_LITTLE,
    UNCHECKED,
    UNKNOWN,
    Alarm,
    Channel,
    Outline,
    Track,
    Trend,
)
from prpd_batch.alarms.settings import has_word
from prpd_batch.pd.units import format_magnitude

UNCONFIRMED_TYPE = "PD activity, type not confirmed"
_ONLY_MTIMES = (
    "Only the files' modification times date these recordings, so onset and growth cannot be "
    "told. Give their `time` in the manifest."
)
_LISTED = 20
_PLAIN = {
    "none": "no PD",
    "unknown": "unknown pattern",
    "sf6": "SF6",
    "corona_air": "corona in air",
    "floating": "floating part",
    "floating_sf6": "floating part in SF6",
    "particle": "free particle",
    "particle_oil": "free particle in oil",
    "particle_sf6": "free particle in SF6",
    "point_oil": "protrusion in oil",
    "point_sf6": "protrusion in SF6",
    "surface": "surface discharge",
    "void": "void discharge",
    "new_source": "new source",
    "magnitude_doubled": "magnitude grown",
    "rate_doubled": "rate grown",
    "no_pd": "no PD",
    "pd": "PD",
    "no_signal": "no signal",
    "phase_unreliable": "phase unreliable",
    "undiagnosed": "no diagnosis",
    "overdue": "data overdue",
    UNCHECKED: UNCONFIRMED_TYPE,
    TOO_LITTLE: "too little to judge",
}
_FAULTS = {
    "undiagnosed": "There is no diagnosis, so discharges cannot be ruled out,",
    "no_signal": "There is no pulse at all, not even noise,",
    TOO_LITTLE: "There are too few pulses to rule discharges out",
    "phase_unreliable": "Phase does not follow the voltage, so no source can be told,",
    "clipped": "Pulses are clipped, which hides growth,",
}
_STEPS_FOR_FAULTS = {
    "undiagnosed": "Run `prpd-batch score`.",
    "overdue": "Check the monitor, its clock, and the copy of its files to the archive.",
    "no_signal": "Check that the asset was energised, then the sensor and its cable.",
    TOO_LITTLE: "Record for longer, or with a lower threshold.",
    "phase_unreliable": "Restore the synchronisation to the test voltage and record again.",
    "clipped": "Record again on a less sensitive range.",
}
# By a word in the class's name; the first that it contains applies.
_STEPS_FOR_SOURCES = {
    UNCHECKED: (
        "Look at the pattern, and confirm it with a second measurement. For diagnoses on this "
        "set-up, run `prpd-batch families`, label the families, and train."
    ),
    UNKNOWN: "Look at the pattern and label it, so that the next model learns it.",
    "particle_oil": "Sample the oil for particles and dissolved gas.",
    "particle": "Locate it acoustically or by UHF time of flight, and plan an inspection.",
    "floating": "Locate the sparking part, and test the gas or oil for decomposition products.",
    "oil": "Take a dissolved-gas sample, and locate the source acoustically.",
    "sf6": "Locate the source by UHF or acoustically, and test the gas for by-products.",
    "void": "Locate the source, and compare its inception voltage with the operating voltage.",
    "surface": "Inspect terminations and insulating surfaces for dirt, moisture and tracking.",
    "corona": "Look for sharp edges on live parts in air at the next visit, with a UV camera.",
}
_ANY_OTHER_STEP = "Confirm it with a second measurement, and locate the source."


def plain(names: str) -> str:
    """A rule, a status, a fault or a set of classes as people say it."""
    return " and ".join(_PLAIN.get(name, name.replace("_", " ")) for name in names.split("+"))


def format_rate(rate_hz: float) -> str:
    return f"{rate_hz:,.0f}/s" if rate_hz >= 100 else f"{rate_hz:.3g}/s"


def source_reason(channel: Channel, track: Track, rules: Collection[str]) -> str:
    name, opening = plain(track.source), []
    subject = name[:1].upper() + name[1:]
    if track.suggested is not None:
        hint = f"; the model suggests {plain(track.suggested)}" if track.suggested else ""
        name, subject, opening = "the activity", "It", [f"{UNCONFIRMED_TYPE}{hint}."]
    elif track.source == UNKNOWN:
        name, subject = "an unknown pattern", "A pattern that the model cannot name"
    trends = zip(GROWTH_RULES, (track.magnitude, track.rate_hz), (channel.unit, ""), strict=True)
    grown = [_growth(trend, name, unit) for rule, trend, unit in trends if trend and rule in rules]
    return " ".join([*opening, *grown, _presence(channel, track, "It" if grown else subject)])


def _presence(channel: Channel, track: Track, subject: str) -> str:
    day, share = f"{track.first_seen:%Y-%m-%d}", f"{track.seen:,} of {track.of:,}"
    if not track.dated:
        return f"{subject} is in {share} recording{'s' * (track.of > 1)}. {_ONLY_MTIMES}"
    if track.from_the_start and channel.repaired:
        return f"{subject} is there after the repair of {channel.repaired:%Y-%m-%d}, in {share}."
    if track.from_the_start and track.of == 1:
        return f"{subject} is in the only usable recording, of {day}."
    if track.from_the_start:
        return f"{subject} has been there from the first recording ({day}), in {share}."
    verb = "came back" if track.seen_before else "appeared"
    before = f" It was in {track.seen_before:,} before that." if track.seen_before else ""
    if track.of == 1:
        return f"{subject} {verb} in the latest usable recording, of {day}.{before}"
    return f"{subject} {verb} on {day}, and is in {share} recordings from then on.{before}"


def _growth(trend: Trend, name: str, unit: str) -> str:
    """Of a magnitude in `unit`, or with none, of a rate."""
    before, now = (
        format_magnitude(value or 0, unit) if unit else format_rate(value or 0)
        for value in (trend.before, trend.now)
    )
    return (
        f"The {'magnitude' if unit else 'pulse rate'} of {name} has grown {trend.ratio:.1f} times "
        f"since {trend.before_time:%Y-%m-%d}, from {before} to {now}."
    )


def outlier_reason(ratio: float, of_others: float, unit: str) -> str:
    return (
        f"It is {ratio:.1f} times the {format_magnitude(of_others, unit)} "
        "that nine in ten like assets with this source stay under."
    )


def crosstalk_reason(channels: Iterable[str]) -> str:
    return f"The same pulses show weaker on {', '.join(channels)}, 120° away."


def fault_reason(track: Track) -> str:
    count = f"{track.seen:,} of the last {track.of:,} recordings"
    return f"{_FAULTS[track.source]} in {count if track.of > 1 else 'the latest recording'}."


def overdue_reason(channel: Channel, *, in_the_future: bool) -> str:
    day, usual_days = f"{channel.last_time:%Y-%m-%d}", channel.interval_days
    if in_the_future:
        return f"A recording is dated {day}, in the future, and hides newer ones."
    rhythm = "day" if usual_days == 1 else f"{usual_days or 0:g} days"
    usually = f", though there is usually one every {rhythm}" if usual_days else ""
    return f"There has been no recording since {day}{usually}."


def next_step(track: Track, rules: Collection[str]) -> str:
    if track.source in _STEPS_FOR_FAULTS:
        return _STEPS_FOR_FAULTS[track.source]
    steps = (text for word, text in _STEPS_FOR_SOURCES.items() if has_word(track.title, word))
    step = next(steps, _ANY_OTHER_STEP)
    if any(rule in rules for rule in GROWTH_RULES):
        return f"Rule out a change of sensor or calibration, and record more often. {step}"
    return step


def alarm_lines(alarms: Sequence[Alarm]) -> list[str]:
    lines = [
        f"  {a.id}  risk {a.risk:>3}  {a.asset}{a.channel and ', '}{a.channel}: {a.reason}"
        for a in alarms[:_LISTED]
    ]
    if len(alarms) > _LISTED:
        lines.append(f"  ... and {len(alarms) - _LISTED:,} more; --json lists them all.")
    return lines


def caveats(assets: Collection[Outline], model: str, model_simulated: bool) -> list[str]:
    """What a reader must know before trusting any figure."""
    notes = []
    if not assets:
        notes.append("The store has no recordings. Run `prpd-batch ingest ARCHIVE`.")
    if simulated := sum(asset.simulated for asset in assets):
        whose = "The" if simulated == len(assets) else f"For {simulated:,} assets, the"
        notes.append(f"{whose} recordings are simulated.")
    if not model:
        notes.append("The store has no model, so nothing is diagnosed. Run `prpd-batch train`.")
    elif model_simulated:
        notes.append(f"{model} was fitted on simulated data.")
    if any(asset.suggested for asset in assets):
        notes.append("Where the model is not checked, a type is a suggestion and no diagnosis.")
    if undiagnosed := sum(asset.undiagnosed for asset in assets):
        notes.append(f"{undiagnosed:,} recordings have NO diagnosis.")
    if undated := sum(asset.undated for asset in assets):
        notes.append(
            f"{undated:,} recordings are dated only by their files' modification times, so they "
            "show no onset or growth and clear no alarm. Give their `time` in the manifest."
        )
    return notes

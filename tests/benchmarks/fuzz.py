"""Fuzz one parser with atheris: any input must give a result or a rejection, quickly.

usage: python -m tests.benchmarks.fuzz PARSER CORPUS_FOLDER [SECONDS]
"""

import io
import sys
import warnings
from contextlib import suppress
from itertools import islice
from pathlib import Path

import atheris
import numpy as np
from scipy.io import savemat
from scipy.sparse import csc_array

# Numba cannot compile instrumented code.
with atheris.instrument_imports(
    include=["prpd_batch.readers", "prpd_batch.pd.labels"],
    exclude=["prpd_batch.readers.omicron.clocks"],
):
    from prpd_batch.errors import RejectedError, UsageError
    from prpd_batch.readers.formats import find_file_sets, read_pulses
    from prpd_batch.readers.manifest import describe
    from prpd_batch.readers.manifest.rows import parse_manifest
    from prpd_batch.readers.protocol import Entry, File, FileSet

from tests.exports import detector_xml

APART = b"<->"  # between the parts of an input: a layout and its files
GRID = np.arange(100).reshape(10, 10) % 7
TIMES = np.arange(40) / 50
MATS = [{"q": TIMES, "phase": TIMES * 400}, {"a": csc_array(GRID * 1.0), "b": "text"}]


def recording(*names):
    def parse(data):
        layout, *parts = data.split(APART)
        contents = dict(zip(names, parts, strict=False))
        files = {name: File(name, len(part), 0, "") for name, part in contents.items()}
        entry = Entry(
            layout=layout.decode("latin-1").lower(), frequency_hz=[50, np.nan][len(data) % 2]
        )
        for file_set in find_file_sets(files, binary_too=True):
            with suppress(RejectedError):
                pulses = read_pulses(lambda file: io.BytesIO(contents[file.path]), file_set, entry)
                list(islice(pulses.blocks(), 3))

    return parse


def manifest(data):
    path, _, text = data.partition(APART)
    file_set = FileSet("", (File(path.decode(errors="surrogateescape"), 0, 0, ""),))
    with suppress(UsageError):
        describe([file_set], parse_manifest("manifest.csv", text) if text else None)


def saved(save, *arguments, **options):
    save(buffer := io.BytesIO(), *arguments, **options)
    return buffer.getvalue()


PARSERS = {
    "text": (
        recording("a.csv"),
        [
            [
                "",
                "Date;23.04.2026\nZeit;φ [°];Q (dBmV);n\n10:00:01,5;20;1,5;1\n10:00:02;350;2;2\n",
            ],
            ["", "time,q\n2026-04-23T10:00:00.5,1\n2026-04-23T10:00:01,2\n"],
            ["skip time_ms phase_rad magnitude", "1 2 3 4\n2 1 0.5 7\n3 9 1 1\n"],
            ["", saved(np.savetxt, np.c_[TIMES[:10], GRID], "%g", ",", header="pC" + ",1" * 10)],
            ["prps dtype=uint8 range=-55:0", saved(np.savetxt, GRID, "%d")],
        ],
    ),
    "manifest": (
        manifest,
        [
            ["a/23Apr2026 2.30.15 PM/L1_ch2 10.30.15+0200.csv", ""],
            ["a/SN20190312_03-04-26/MPD 1.1.1-20210607_16h35m32s592ms.PD", ""],
            [
                "a/b.PD",
                "path,time,timezone,labels,duration\n**/[ab]*,4/23/26 2:30 PM,+1,a+b,1 min\n",
            ],
            ["a/b.PD", "File;charge_scale;unit;frequency;phase_offset\na;1,5mV+2V;mV;50 Hz;30°\n"],
        ],
    ),
    "handheld": (recording("a.xml"), [["", detector_xml([0.1, 8.3], [400, 600], [20, 1])]]),
    "omicron": (
        recording("a.PD", "a.TM", "a.PH", "a.AC", "a.V"),
        [
            [
                "",
                np.rec.fromarrays([TIMES + 1, TIMES * 1.3], "<f4,<f8").tobytes(),
                TIMES.tobytes(),
                (TIMES * 65 % 1).tobytes(),
                np.array([0, 50.0, 0]).tobytes() + b"\1" + np.ones(2).tobytes(),
                np.sin(np.arange(200) / 4, dtype="<f4").tobytes(),
            ]
        ],
    ),
    "vectors": (
        recording("a_amp.csv", "a_phase.csv", "a_time.csv"),
        [["", "q [pC]\n1,5\n2\n", "20 350", "10:00:01\n10:00:02\n"]],
    ),
    "binary": (recording("a.dat"), [["prps header=2 shape=4x4 dtype=>u2 range=-55:0", "x" * 40]]),
    "npy": (recording("a.npy"), [["", saved(np.save, GRID)], ["prps", saved(np.save, GRID / 3)]]),
    "mat": (recording("a.mat"), [["", saved(savemat, found)] for found in MATS]),
}

if __name__ == "__main__":
    name, corpus, seconds = [*sys.argv[1:], "600"][:3]
    parse, seeds = PARSERS[name]
    Path(corpus).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        parts = (part.encode() if isinstance(part, str) else part for part in seed)
        Path(corpus, f"seed{number}").write_bytes(APART.join(parts))
    warnings.simplefilter("ignore")
    limits = [f"-max_total_time={seconds}", "-timeout=30", "-rss_limit_mb=2000", "-max_len=4096"]
    atheris.Setup([name, corpus, f"-artifact_prefix={corpus}-", *limits], parse)
    atheris.Fuzz()

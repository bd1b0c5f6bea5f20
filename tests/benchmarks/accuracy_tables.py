"""Print what accuracy.py measured: percentages, as the mean and the range over seeds.

usage: python tests/benchmarks/accuracy_tables.py RESULTS.jsonl
"""

import sys

import pandas

runs = pandas.read_json(sys.argv[1], lines=True)
for key, alike in runs.groupby(["data", "model", "effort", "left out"]):
    print(f"\n{key}: {len(alike)} runs of {alike['training_s'].mean():.0f} s")
    figures = 100 * alike.drop(columns=["seed", "effort", "training_s"]).select_dtypes("number")
    print(figures.agg(["mean", "min", "max"]).T.dropna().round(1).to_string(header=False))

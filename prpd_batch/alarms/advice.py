"""A next step to suggest for each kind of finding."""

from collections.abc import Collection

_FOR_FAULTS = {
    "undiagnosed": (
        "Run `prpd-batch score`. If the store has no model fitted on data like this, "
        "label some recordings and run `prpd-batch train` first."
    ),
    "overdue": "Check the monitor, its clock, and the copy of its files to the archive.",
    "no_signal": "Check that the asset was energised, then the sensor and its cable.",
    "phase_unreliable": "Restore the synchronisation to the test voltage and record again.",
    "clipped": "Record again on a less sensitive range.",
}
# By a word in the class's name; the first that it contains applies.
_FOR_SOURCES = {
    "unknown": "Look at the pattern and label it, so that the next model learns it.",
    "particle_oil": "Sample the oil for particles and dissolved gas.",
    "particle": "Locate it acoustically or by UHF time of flight, and plan an inspection.",
    "floating": "Locate the sparking part, and test the gas or oil for decomposition products.",
    "oil": "Take a dissolved-gas sample, and locate the source acoustically.",
    "sf6": "Locate the source by UHF or acoustically, and test the gas for by-products.",
    "void": "Locate the source, and compare its inception voltage with the operating voltage.",
    "surface": "Inspect terminations and insulating surfaces for dirt, moisture and tracking.",
    "corona": "Look for sharp edges on live parts in air at the next visit, with a UV camera.",
}
_OTHERWISE = "Confirm it with a second measurement, and locate the source."


def next_step(source: str, rules: Collection[str]) -> str:
    if source in _FOR_FAULTS:
        return _FOR_FAULTS[source]
    step = next((text for word, text in _FOR_SOURCES.items() if word in source), _OTHERWISE)
    if any(rule.endswith("_doubled") for rule in rules):
        return f"Rule out a change of sensor or calibration, and record more often. {step}"
    return step

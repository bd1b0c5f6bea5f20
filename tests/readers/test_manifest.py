import io
from datetime import UTC, date, datetime

import openpyxl
import pytest

from prpd_batch.errors import UsageError
from prpd_batch.pd.units import Scale
from prpd_batch.readers.manifest import describe, manifest_file
from prpd_batch.readers.manifest.rows import parse_manifest
from prpd_batch.readers.protocol import File, FileSet

SUITE = "Süd/20230329_12h19m23s/MPD 800 2.1.1-20210607_16h35m32s592ms.PD"
OLDER = "bay3/2019-05-04/0001/unit1.1.Q"
LOOSE = "loose [a].csv"
MTIME = datetime(2022, 2, 2, tzinfo=UTC)
CLEAN = f"""path,asset,labels,unit,time,phase_offset,charge_scale
{SUITE},Trafo Süd,corona+void,mV,2026-04-23 14:30,1.5,20mV
bay3,,none,,,,100pC+2nC
"""


def described(manifest=None, paths=(SUITE, OLDER, LOOSE), name="manifest.csv"):
    def file(path):
        return File(path, 1, int(MTIME.timestamp()) * 10**9, "")

    file_sets = [FileSet("any", (file(p), file(p.rpartition(".")[0] + ".PH"))) for p in paths]
    data = manifest.encode() if isinstance(manifest, str) else manifest
    return describe(file_sets, None if data is None else parse_manifest(name, data))


def entry_with(column, text):
    return described(f'path,{column}\nbay3,"{text}"\n')[0][1]


def utc(entry):
    return datetime.fromtimestamp(entry.time_ns / 1e9, UTC).replace(tzinfo=None)


def workbook(rows, merge=None):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Recordings")
    for row in rows:
        sheet.append(row)
    if merge:
        sheet.merge_cells(merge)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def test_without_a_manifest_the_path_gives_asset_channel_and_time():
    entries, notes = described()
    assert [(e.asset, e.channel, utc(e), e.time_source) for e in entries] == [
        ("Süd", "2.1.1", datetime(2021, 6, 7, 16, 35, 32, 592000), "stem"),
        ("bay3", "unit1.1", datetime(2019, 5, 4), "folder"),
        ("unassigned", "", datetime(2022, 2, 2), "mtime"),
    ]
    assert {(e.unit, e.labels, e.timezone) for e in entries} == {("C", "", "UTC")}
    assert notes == []


@pytest.mark.parametrize(
    ("path", "channel", "time"),
    [
        ("a/Phase U-20210607_16h35m32s592ms.PD", "Phase U", "2021-06-07 16:35:32.592"),
        ("a/2021/06/07/0001/UNIT1.2.Q", "unit1.2", "2021-06-07"),
        ("a/2020-01-01/07.06.2021/x.PD", "", "2021-06-07"),
        ("a/2021-06-07T16-35-32.csv", "", "2021-06-07 16:35:32"),
        ("a/serial 20219999.csv", "", "2022-02-02"),
        ("a/SN20190312.csv", "", "2022-02-02"),
        ("a/2026-12-21 10.30.15.PD", "", "2026-12-21 10:30:15"),
        ("a/1.1.1 21.12.2026 10.11.12.PD", "1.1.1", "2026-12-21 10:11:12"),
        ("a/21.12.26 10.11.12.PD", "", "2026-12-21 10:11:12"),
        ("a/2026-04-23/10.11.12.csv", "", "2026-04-23 10:11:12"),
        ("a/2026-04-23/10h30/L2.csv", "L2", "2026-04-23 10:30"),
        ("a/2026-04-23_L1_10-30-15.csv", "L1", "2026-04-23 10:30:15"),
        ("a/Shot 2026-04-23 at 2.30.15 PM.csv", "", "2026-04-23 14:30:15"),
        ("a/20260423T103015+0200.csv", "", "2026-04-23 08:30:15"),
        ("a/ch02_20260423103015.csv.gz", "Ch2", "2026-04-23 10:30:15"),
        ("a/2026-04-23/l3.csv", "L3", "2026-04-23"),
        ("a/L1/2026/04/23/Kanal 2.csv", "L1 Ch2", "2026-04-23"),
        ("a/L2/MPD 800 1.1.1-20210607_16h35m32s592ms.PD", "L2 1.1.1", "2021-06-07 16:35:32.592"),
        ("a/Phase_B/23 April 2026.csv", "phase B", "2026-04-23"),
        ("a/Bay3PhaseA_Apr 23, 2026.csv", "phase A", "2026-04-23"),
        ("a/2026-04-23_R-phase_HFCT.csv", "phase R HFCT", "2026-04-23"),
        ("a/2026-04-23_W.csv", "phase W", "2026-04-23"),
        ("a/panel1 batch2 phase resolved 2026-04-23.csv", "", "2026-04-23"),
        ("a/L1_2026-04-23.csv", "L1", "2026-04-23"),
        ("a/Ch1_23_04_2026.csv", "Ch1", "2026-04-23"),
        ("a/Ch10_10_04_2026.csv", "Ch10", "2022-02-02"),
        ("a/2026-04-23_L1_10.csv", "L1", "2026-04-23"),
    ],
)
def test_stamps_and_channels_in_paths(path, channel, time):
    (entry,), _ = described(paths=[path])
    assert (entry.channel, utc(entry)) == (channel, datetime.fromisoformat(time))


@pytest.mark.parametrize(
    "stem",
    [
        "SN20190312_2026-04-23",
        "2026-04-23_SN20190312",
        "20190312_20260423",
        "20260423_20190312",
        "23-04-2026",
        "04-23-2026",
        "23_04_2026",
        "23042026",
        "23Apr2026",
        "23-Apr-26",
        "2026-Apr-23",
        "2026-4-23",
        "23.04.26",
        "12345678_23.4.2026",
        "2026/Apr/23/x",
        "23.April.2026/x",
        "2026年4月23日",
    ],
)
def test_dates_as_people_write_them(stem):
    (entry,), notes = described(paths=[f"a/{stem}.csv"])
    assert (utc(entry), entry.channel, notes) == (datetime(2026, 4, 23), "", [])


def test_sibling_names_settle_whether_the_day_comes_first():
    paths = ["eu/03-04-2026", "eu/23-04-2026", "us/03-04-2026", "us/04-23-2026", "x/03-04-2026"]
    entries, [note] = described(paths=[f"{path}.csv" for path in paths])
    assert [utc(entry).month for entry in entries] == [4, 4, 3, 4, 2]
    assert entries[-1].time_source == "mtime"
    assert "x/03-04-2026.csv is ambiguous" in note
    assert "`time`" in note
    assert described("path,time\nx,2026-04-03", ["x/03-04-2026.csv"])[1] == []


def test_names_that_may_be_channels_are_pointed_out():
    paths = [f"a/2026-04-0{day}/{name}.csv" for day in "12" for name in ("north", "south")]
    [note] = described(paths=paths)[1]
    assert "`channel`" in note


@pytest.mark.parametrize(
    ("text", "labels", "notes"),
    [
        *((word, "none", 0) for word in ("Interference", "noise", "healthy", "no_pd", "non-PD")),
        *((word, "", 1) for word in ("unknown", "TBD", "LABELS", "pd", "no_signal", "void?")),
        ("void + noise", "void", 0),
        ("corona_coil", "corona_coil", 0),
    ],
)
def test_a_status_or_a_placeholder_never_becomes_a_class(text, labels, notes):
    entries, found = described(f"path,labels\n*,corona\nbay3,{text}\n")
    assert (entries[1].labels, len(found)) == (labels, notes)


def test_the_set_up_and_the_phase_reference():
    suite, older, _ = described("path,setup,Phase reference\nbay3,UHF A,Unknown\n")[0]
    assert (older.setup, older.phase_reference) == ("UHF A", "unknown")
    assert (suite.setup, suite.phase_reference) == ("", "known")


def test_a_clean_manifest_is_read():
    (suite, older, _), notes = described(CLEAN)
    assert (suite.asset, suite.labels) == ("Trafo Süd", "corona+void")
    assert (utc(suite), suite.time_source) == (datetime(2026, 4, 23, 14, 30), "manifest")
    assert (suite.phase_offset_deg, suite.charge_scales) == (1.5, (Scale(0.02, "V"),))
    assert (older.labels, older.charge_scales) == ("none", (Scale(1e-10, "C"), Scale(2e-9, "C")))
    assert notes == []


GERMAN = f"""sep=;
Messungen, Stand April;;;;;;

 Path ;ASSET;Label;Unit;Time;Phase offset (deg);Charge Scale;
;;;;;;;
.\\{SUITE.replace("/", "\\").upper()};Trafo Süd ;Void + Corona;MV;23.04.2026 14:30;1,5;20;
BAY3\\;;No PD;n/a;;;"0,1 nC; 2 nC"
""".replace("\n", "\r\n")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r").replace("ü", "u\u0308").encode(),
        GERMAN.encode("cp1252"),
        workbook(
            [
                ["Recordings"],
                [],
                [None, *CLEAN.splitlines()[0].split(",")],
                [
                    None,
                    SUITE,
                    "Trafo Süd",
                    "corona+void",
                    "mV",
                    datetime(2026, 4, 23, 14, 30),
                    1.5,
                    20,
                ],
                [None, "bay3", None, "none", None, None, None, "100pC+2nC"],
            ]
        ),
    ],
    ids=["bom", "unicode text", "mac", "german excel", "workbook"],
)
def test_a_manifest_as_people_save_it_equals_the_clean_one(saved):
    assert described(saved, name="Manifest.CSV") == described(CLEAN)


def test_workbook_numbers_dates_and_merged_cells():
    rows = [["path", "asset", "time"], ["bay3", 17, date(2026, 4, 3)], ["Süd"]]
    suite, older, _ = described(workbook(rows, merge="B2:B3"), name="manifest.xlsx")[0]
    assert (suite.asset, older.asset, utc(older)) == ("17", "17", datetime(2026, 4, 3))


@pytest.mark.parametrize(
    "path",
    [
        OLDER,
        "bay3/2019-05-04/0001/unit1.1.PH",
        "bay3/2019-05-04/0001/unit1.1",
        "unit1.1.Q",
        "bay3/2019-05-04/",
        "bay3/*",
        "bay?/*/0001",
        "bay3/**/*.q",
        "**.Q",
        "*.Q",
        "D:\\PD\\archive\\bay3\\2019-05-04",
    ],
)
def test_ways_to_name_a_recording(path):
    entries, notes = described(f"path,labels\n{path},void\n")
    assert ([e.labels for e in entries], notes) == (["", "void", ""], [])


def test_the_most_specific_row_wins_column_by_column():
    rows = [f"{OLDER},file,,,", "bay3/**/*.Q,glob,glob,,", "bay3,bay,bay,bay,", "*,all,all,all,all"]
    for order in (rows, rows[::-1]):
        suite, older, _ = described("\n".join(["path,asset,group,medium,channel", *order]))[0]
        assert [older.asset, older.group, older.medium, older.channel] == [
            "file",
            "glob",
            "bay",
            "all",
        ]
        assert suite.asset == "all"


def test_names_that_could_be_taken_for_one_another():
    paths = ["bay1/a.PD", "Bay1/a.PD", "bay10/a.PD", "bay1.csv", LOOSE]
    entries, _ = described(f"path,labels\nbay1,void\n{LOOSE},corona\n", paths)
    assert [e.labels for e in entries] == ["void", "", "", "", "corona"]


@pytest.mark.parametrize(
    "text",
    [
        "2026-04-23T14:30:00Z",
        "2026-04-23 16:30+02:00",
        "2026-04-23 16:30 UTC+2",
        "2026/4/23 14:30",
        "23/04/2026 14:30",
        "4/23/26 2:30 PM",
        "23 Apr 2026 14:30",
        "April 23, 2026 14:30 UTC",
        "46135.6041666667",
    ],
)
def test_date_spellings(text):
    assert utc(entry_with("time", text)) == datetime(2026, 4, 23, 14, 30)


def test_another_row_settles_the_order_of_day_and_month():
    entries, _ = described("path,date,time\nSüd,03/04/2026,9:15\nbay3,25/04/2026,\n")
    assert [utc(e) for e in entries[:2]] == [datetime(2026, 4, 3, 9, 15), datetime(2026, 4, 25)]


def test_the_zone_applies_to_stamps_but_not_to_mtimes():
    suite, _, loose = described("path,timezone\n*,europe/vienna\n")[0]
    assert (utc(suite).hour, suite.timezone) == (14, "Europe/Vienna")
    assert utc(loose) == datetime(2022, 2, 2)


@pytest.mark.parametrize("text", ["90", "90,0", "1.5 min", "0:01:30", "9E+01"])
def test_durations(text):
    assert entry_with("duration", text).duration_s == 90


@pytest.mark.parametrize(
    "text",
    ["100pC+200pC", "200 pC, 100 pC", "100pC,200pC", "100pC 200pC", "100;200pC", "1e-10|2e-10"],
)
def test_several_scales(text):
    assert entry_with("charge_scale", text).charge_scales == (Scale(1e-10, "C"), Scale(2e-10, "C"))


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ("path,time\n\nbay3,03/04/2026", "row 3: time '03/04/2026' is ambiguous"),
        ("path,time\nbay3,April 2026", "not a whole date"),
        ("path,time\nbay3,2026-13-01", "not a date"),
        ("path,time\nbay3,2026-04-03 10:00 IST", "timezone"),
        ("path,time\nbay3,9999-01-01", "not between"),
        ("path,timezone\nbay3,Mars", "not a time zone"),
        ("path,unti\nbay3,V", "Did you mean 'unit'"),
        ("path,duration (min)\nbay3,2", "Did you mean 'duration'"),
        ("path,unit,Unit\nbay3,V,C", "two columns"),
        ("path,unit\nbay3,kg", "not one of C, pC"),
        ("path,split\nbay3,tset", "not one of train, test"),
        ("path,labels\nbay3,none+void", "together with none"),
        ("path,labels\nbay3,corona,void", "3 cells"),
        ('path,labels\nbay3,"corona\nSüd,void', "row 2.*quotation mark"),
        ("path,labels\nbay3,corona\nbay3/,void", "rows 2 and 3 disagree on the labels"),
        ("path;charge_scale\nbay3;1.000 pC", "ambiguous"),
        ("path,charge_scale\nbay3,50mV", "unit column"),
        ("path,duration\nbay3,-1", "not the length"),
        ("asset,labels\nbay3,void", "column named path"),
        ("", "column named path"),
        pytest.param(workbook([["path", "unit"], ["bay3", "#REF!"]]), "unit '#REF!'", id="error"),
        (b"PK\x03\x04 cut short", "workbook"),
    ],
)
def test_what_would_give_a_wrong_result_is_refused(manifest, message):
    with pytest.raises(UsageError, match=message):
        described(manifest)


def test_slips_are_reported():
    _, notes = described("path,labels,operator\nbay3,corona\nSüd,Corona\nloose*,corrona\nbay9,void")
    assert notes == [
        "manifest.csv: ignored the unknown columns 'operator'.",
        "manifest.csv: the labels 'Corona' and 'corona' differ only by case, "
        "and were read as 'corona'.",
        "manifest.csv: the labels 'corona' and 'corrona' count as two classes. Is one a typo?",
        "manifest.csv row 5: 'bay9' matches no file to ingest.",
    ]


@pytest.mark.parametrize(
    ("labels", "reported"),
    [
        ("void+viod", 1),
        ("corona air+corona_air", 1),
        ("particle_oil+particle_sf6", 0),
        ("pd1+pd2", 0),
    ],
)
def test_a_typo_is_told_from_a_family_of_names(labels, reported):
    assert len(described(f"path,labels\nbay3,{labels}")[1]) == reported


def test_two_manifests_are_refused():
    files = {name: File(name, 1, 0, "") for name in ("manifest.csv", "manifest.xlsx")}
    with pytest.raises(UsageError, match="more than one manifest"):
        manifest_file(files)


def test_many_globs_each_find_their_own_and_none_backtracks():
    paths = [f"bay/{'a' * 40}{n:03}.PD" for n in range(50)]
    rows = [f"**/*{n:03}.*,asset {n}" for n in range(50)] + ["*a" * 20 + "*b,none"]
    entries, [note] = described("\n".join(["path,asset", *rows]), paths)
    assert [entry.asset for entry in entries] == [f"asset {n}" for n in range(50)]
    assert "row 52" in note

"""Tests of `medkco import dicom`."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from pydicom import Dataset, dcmread, uid
from sample_images import save_dicom

from medkco.errors import InputError
from medkco.workflows.import_dataset import import_dataset
from medkco.workflows.import_dicom import import_dicom

PIXELS = np.arange(48 * 48, dtype=np.uint16).reshape(48, 48)
CT = {"SOPClassUID": uid.CTImageStorage, "Modality": "CT"}
# The patient id, accession number and date of the studies 1.2.0, 1.2.1, and so on.
STUDIES = [
    ("007", "A1", "20240102"),
    ("007", "A2", "20240201"),
    ("P8", "0033", "20240325"),
    ("P9", "A4", "20240506"),
    ("P9", "A5", "20240506"),
]


def write_image(path, pixels=PIXELS, **elements):
    path.parent.mkdir(parents=True, exist_ok=True)
    defaults = {"Modality": "CR", "PatientID": "P1", "StudyInstanceUID": "1.2.3"}
    return save_dicom(path, pixels, **defaults | elements)


def get_skip_reasons(result):
    return dict(result.skipped_files.to_numpy().tolist())


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    directory = tmp_path_factory.mktemp("archive")
    for index, (patient, accession, date) in enumerate(STUDIES):
        write_image(
            directory / str(index),
            PatientID=patient,
            PatientName="Okafor^Ngozi",
            PatientBirthDate="19600317",
            StudyInstanceUID=f"1.2.{index}",
            AccessionNumber=accession,
            StudyDate=date,
        )
    return directory


@pytest.fixture
def join_reports(archive, tmp_path):
    """Import `archive` with CSV lines. Return the captions by study number, and the reasons."""

    def run_import(*lines, **options):
        (tmp_path / "reports.csv").write_text("\n".join(lines))
        (tmp_path / "manifest.csv").unlink(missing_ok=True)
        result = import_dicom(
            archive, tmp_path / "manifest.csv", reports=tmp_path / "reports.csv", **options
        )
        rows = result.rows[result.rows["caption"] != ""]
        captions = dict(zip(rows["study"].str[-1].astype(int), rows["caption"], strict=True))
        assert result.studies_without_report == len(STUDIES) - len(captions)
        return captions, dict(result.unused_reports.to_numpy().tolist())

    return run_import


def test_writes_attributes_and_sorts_slices_and_frames(tmp_path):
    view_code = Dataset()
    view_code.CodeMeaning = "postero-anterior"
    common = {"SeriesInstanceUID": "1.2.3.1", "StudyDate": "20240102", "Manufacturer": "=X, Inc."}
    for name, x in [("a", 1), ("b", -2), ("c", 10)]:  # The normal of this plane is -x.
        geometry = {
            "ImagePositionPatient": [x, 0, 0],
            "ImageOrientationPatient": [0, 1, 0, 0, 0, -1],
        }
        write_image(tmp_path / "in/ct" / name, **CT, **common, **geometry)
    write_image(
        tmp_path / "in/cine.dcm", np.stack([PIXELS] * 2), PatientID="P2", StudyInstanceUID="2"
    )
    write_image(tmp_path / "in/x.y", PatientID="", SeriesInstanceUID="1.2.3.2", Laterality="L")
    write_image(
        tmp_path / "in/z", PatientID="ANON", StudyInstanceUID="3", ViewCodeSequence=[view_code]
    )
    rows = import_dataset("dicom", tmp_path / "in", tmp_path / "out/manifest.csv")
    rows["image"] = rows["image"].str.removeprefix(f"{tmp_path}/in/")
    columns = ["image", "frame", "patient", "study", "date", "view", "laterality", "manufacturer"]
    assert rows[columns].to_numpy().tolist() == [
        ["z", -1, "", "3", "", "PA", "", ""],
        *([f"ct/{name}", -1, "P1", "1.2.3", "2024-01-02", "", "", "=X, Inc."] for name in "cab"),
        ["x.y", -1, "P1", "1.2.3", "2024-01-02", "", "L", ""],
        *(["cine.dcm", frame, "P2", "2", "", "", "", ""] for frame in (0, 1)),
    ]


def test_skips_images_that_are_not_diagnostic(tmp_path):
    expected_reasons = {}
    for index, (reason, elements) in enumerate(
        [
            (None, CT | {"SeriesDescription": "LOW DOSE SCREENING"}),
            (None, {"SeriesDescription": "Skeletal survey scout", "ConversionType": "DF"}),
            ("localizer", CT | {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}),
            ("localizer", {"Modality": "MR", "SeriesDescription": "3_Plane_Loc"}),
            ("dose screen", {"Modality": "CT", "SeriesDescription": "Patient Protocol"}),
            ("scanned form", {"ConversionType": "SD"}),
            ("scanned form", {"Modality": "OT", "SeriesDescription": "Consent"}),
            ("screen capture", {"Modality": "CT"}),
            ("segmentation or dose map", {"Modality": "SEG"}),
        ]
    ):
        write_image(tmp_path / f"in/{index}", **elements)
        expected_reasons |= {str(index): reason} if reason else {}
    assert get_skip_reasons(import_dicom(tmp_path / "in", tmp_path / "a.csv")) == expected_reasons
    result = import_dicom(tmp_path / "in", tmp_path / "b.csv", keep=["Scanned-Form", "localizer"])
    assert list(get_skip_reasons(result)) == ["4", "7", "8"]


def test_accounts_for_every_other_file(tmp_path):
    root = tmp_path / "in"
    image_path = write_image(root / "a")
    write_image(root / "compressed", compression=(uid.JPEGLosslessSV1, np.ndarray.tobytes))
    write_image(root / "video", compression=(uid.MPEG2MPML, np.ndarray.tobytes))
    write_image(root / "long", NumberOfFrames=2**31 - 1)
    for name in ("copy", ".hidden", "DICOMDIR", "back\\slash"):
        shutil.copy(image_path, root / name)
    (root / "short").write_bytes(image_path.read_bytes()[:-1])
    (root / "short-compressed").write_bytes((root / "compressed").read_bytes()[:-99])
    (root / "short-header").write_bytes(image_path.read_bytes()[:400])
    (root / "notes.dcm").write_text("text")
    (root / "loop").symlink_to(root)
    (root / "dangling").symlink_to("missing")
    os.mkfifo(root / "pipe")
    dataset = dcmread(image_path, stop_before_pixels=True)
    dataset.SOPClassUID = uid.BasicTextSRStorage
    dataset.save_as(root / "report")

    result = import_dicom(root, tmp_path / "manifest.csv")
    assert result.rows["image"].tolist() == [str(root / "a"), str(root / "compressed")]
    assert get_skip_reasons(result) == {
        ".hidden": "hidden file",
        "DICOMDIR": "DICOMDIR",
        "back\\slash": "path that a manifest cannot store",
        "copy": "duplicate of another file",
        "dangling": "cannot be opened",
        "long": "too many pixels or frames",
        "report": "DICOM object without an image",
        "video": "unsupported compression",
        **dict.fromkeys(["notes.dcm", "pipe"], "not DICOM"),
        **dict.fromkeys(["short", "short-compressed", "short-header"], "truncated or corrupt"),
    }
    assert result.file_count == 15


def test_matches_by_uid_then_accession_then_patient_and_date(join_reports):
    captions, reasons = join_reports(
        "Study UID,Accession #,MRN,Exam Date,Modality,Report",
        "1.2.0,,,,,By UID.",
        ",33.0,p8,,,By accession.",
        ",,7,1 Feb 2024,XR,By date.",
        ",,7,1 Feb 2024,CT,Another modality.",
        ",A9,7,1 Feb 2024,,Another accession number.",
        ",A4,P8,,,Wrong patient.",
        ",,P9,2024-05-06,,Two studies.",
        ",,P9,soon,,No date.",
        ",A5,,,,HISTORY: Fall.",
        ",,7,2024-01-02,,The study has a report.",
    )
    assert captions == {0: "By UID.", 1: "By date.", 2: "By accession."}
    assert reasons == {
        **dict.fromkeys([5, 6], "no such study among the imported images"),
        7: "the study has another patient id",
        8: "several studies match",
        9: "no accession number, study UID, or patient and valid date",
        10: "no findings or impression",
        11: "several reports match one study by patient and date",
    }


def test_combines_the_reports_of_a_study(join_reports):
    captions, reasons = join_reports(
        "Study ID,Status,Findings,Impression",
        "A1,Preliminary,Mass?,",
        "A1,Final,Clear.,Normal.",
        "A1,Final,Clear.,Normal.",
        "A1,Addendum,,Old fracture.",
        "A2,Preliminary,Edema.,Edema.",
        "A4,Cancelled,Mass.,",
    )
    assert captions == {0: "Clear. Normal. Old fracture.", 1: "Edema. Edema."}
    assert reasons == {
        **dict.fromkeys([2, 7], "canceled or superseded"),
        4: "duplicate of another report",
    }


@pytest.mark.parametrize(
    ("other_line", "date_order", "expected_study"),
    [
        ("X,25/12/2020,Other.", None, 1),
        ("X,12/25/2020,Other.", None, 0),
        ("P9,05/06/2024,Only this order finds a study.", None, 0),
        ("", "DMY", 1),
    ],
)
def test_infers_the_date_order(join_reports, other_line, date_order, expected_study):
    lines = ["patient,date,report", "7,01/02/2024,Text.", other_line]
    assert join_reports(*lines, date_order=date_order)[0] == {expected_study: "Text."}


def test_rejects_an_ambiguous_date_only_if_it_decides_a_match(join_reports):
    header = "patient,date,report,accession"
    assert join_reports(header, "7,01/02/2024,Text.,A1")[0] == {0: "Text."}
    with pytest.raises(InputError, match=r"row 2: .*'01/02/2024' is ambiguous.*--date-order"):
        join_reports(header, "7,01/02/2024,Text.,")


def test_ignores_patient_ids_of_another_numbering(join_reports):
    lines = ["accession,MRN,text", "A1,x,One.", "A2,x,Two.", "A4,y,Three."]
    assert join_reports(*lines) == ({0: "One.", 1: "Two.", 3: "Three."}, {})


@pytest.mark.parametrize(
    ("id_header", "id_cell"), [("Room", "1"), ("Patient ID", "7"), ("Subject ID", "7")]
)
def test_redacts_the_name_and_birth_date_of_the_table(join_reports, id_header, id_cell):
    lines = [
        f"Accession,Patient,{id_header},D.O.B.,Report",
        f"A1,John Smith,{id_cell},05/03/1971,John Smith (5 March 1971) has a mass.",
    ]
    assert join_reports(*lines) == ({0: "() has a mass."}, {})


@pytest.mark.parametrize("report_ids", [["John Smith", "JOHN SMITH", "Bo Lee"], ["41", "041", "5"]])
def test_fills_a_missing_patient_id_with_a_hash(tmp_path, report_ids):
    for index, patient in enumerate(["ANON"] * 4 + ["P1"]):
        write_image(tmp_path / f"in/{index}", PatientID=patient, StudyInstanceUID=f"1.2.{index}")
    reports = pd.DataFrame(
        {"study": [f"1.2.{index}" for index in range(4)], "Patient": [*report_ids, "p1"]}
    )
    result = import_dicom(tmp_path / "in", tmp_path / "a.csv", reports=reports.assign(text="Mass."))
    patient_ids = result.rows.sort_values("study")["patient"]
    assert patient_ids[:3].str.fullmatch("report-[0-9a-f]{16}").all()
    assert pd.factorize(patient_ids)[0].tolist() == [0, 0, 1, 2, 2]


@pytest.mark.parametrize(
    ("file_accessions", "report_accession"),
    [(["0"], "A7"), (["UNKNOWN"], "A7"), (["A7"], "000"), (["1"] * 3, "A7")],
)
def test_placeholder_accession_allows_a_match_by_date(tmp_path, file_accessions, report_accession):
    for index, accession in enumerate(file_accessions):
        ids = {"PatientID": f"P{index}", "StudyInstanceUID": f"1.2.{index}"}
        write_image(
            tmp_path / f"in/{index}", AccessionNumber=accession, StudyDate="20240305", **ids
        )
    report = {"MRN": "P0", "date": "2024-03-05", "accession": report_accession, "text": "Mass."}
    result = import_dicom(tmp_path / "in", tmp_path / "a.csv", reports=pd.DataFrame([report]))
    assert result.rows["caption"][0] == "Mass."


def test_command_reports_counts_and_writes_no_name(cli, archive, tmp_path):
    reports = {"Nr": ["A1", "B"], "Befund": ["Ngozi Okafor, 17.03.1960: mass.", "Clear."]}
    pd.DataFrame(reports).to_csv(tmp_path / "reports.csv", index=False)
    arguments = ["import", "dicom", archive, "--reports", tmp_path / "reports.csv"]
    arguments += ["--column", "accession=Nr", "--column", "report=befund"]
    result = cli(*arguments, "--out", tmp_path / "a.csv", "--skipped", tmp_path / "b.csv", "--json")
    assert json.loads(result.out) == {
        **{"rows": 5, "studies": 5, "patients": 3, "files": 5, "skipped_files": {}, "reports": 2},
        "unused_reports": {"no such study among the imported images": 1},
        "studies_without_report": 4,
    }
    assert pd.read_csv(tmp_path / "b.csv")["row"].tolist() == [3]
    content = (tmp_path / "a.csv").read_text().replace(str(archive.name), "").lower()
    assert "mass." in content
    assert not any(text in content for text in ("okafor", "ngozi", "1960"))
    assert "1  unused: no such study" in cli(*arguments, "--out", tmp_path / "c.csv").out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "contains no DICOM image"),
        ({"keep": ["scout"]}, "keep must be among: localizer"),
        ({"date_order": "dmy"}, "require --reports"),
        ({"reports": pd.DataFrame({"accession": ["A"]})}, "no column of report texts"),
        ({"reports": pd.DataFrame({"MRN": ["7"], "report": "A."})}, "needs a column of accession"),
        ({"reports": pd.DataFrame({"acc": ["1.2E+11"], "report": "A."})}, "has rounded the id"),
    ],
)
def test_rejects_invalid_input(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        import_dicom(tmp_path, tmp_path / "manifest.csv", **options)


@pytest.mark.parametrize("character_set", ["ISO_IR 192", ["", "ISO 2022 IR 87"]])
def test_decodes_the_character_set_of_a_file(tmp_path, character_set):
    write_image(tmp_path / "a", SpecificCharacterSet=character_set, Manufacturer="山田 Inc.")
    assert import_dicom(tmp_path, tmp_path / "a.csv").rows["manufacturer"][0] == "山田 Inc."

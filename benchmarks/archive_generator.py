"""Generate a synthetic hospital archive, with the result that importing it must give.

    python benchmarks/archive_generator.py DIRECTORY --files 20000

The directory gets `archive/`, `reports.csv`, and the ground truth: `expected-rows.csv`,
`expected-files.csv` and `expected-reports.csv`. All names and reports are synthetic. The images
have 32 x 32 pixels, and the headers have about 100 elements, as those of real scanners do.
"""

import argparse
import copy
import shutil
from datetime import date, timedelta
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydicom import Dataset, FileMetaDataset, dcmread, uid

IMAGE_SIZE = 32
# The sentence if present, the sentence if absent, and the bright region of the image.
FINDINGS = {
    "cardiomegaly": ("The heart is enlarged.", "Heart size is normal.", np.s_[14:24, 10:22]),
    "pleural effusion": ("Small pleural effusion.", "No pleural effusion.", np.s_[26:, :12]),
    "pneumothorax": ("There is a pneumothorax.", "No pneumothorax.", np.s_[:8, 22:]),
}
REPORT_LAYOUTS = (
    "PATIENT: {name}\nDOB: {born}\nINDICATION: Cough.\n\nFINDINGS:\n{findings}\n\n"
    "IMPRESSION:\n{impression}\n\nElectronically signed by Reader Synthetic",
    "Exam: Chest. History: Fever in {name}. Findings: {findings} Impression: {impression}",
    "Clinical history\r\nFall\r\n\r\nFindings\r\n{findings}\r\n\r\nConclusion\r\n{impression}",
    "{findings} {impression}",
)
DATE_FORMATS = ("%Y-%m-%d", "%Y%m%d", "%d/%m/%Y", "%d.%m.%Y %H:%M", "%d %b %Y", "%B %d, %Y")
SYNTAXES = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
SOP_CLASSES = {
    "CR": uid.ComputedRadiographyImageStorage,
    "DX": uid.DigitalXRayImageStorageForPresentation,
    "CT": uid.CTImageStorage,
    "US": uid.UltrasoundMultiFrameImageStorage,
    "MG": uid.DigitalMammographyXRayImageStorageForPresentation,
}
CAPTURE = {"SOPClassUID": uid.SecondaryCaptureImageStorage}
# The expected reason and the attributes of the files that accompany a CT series.
CT_EXTRAS = [
    ("localizer", {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}),
    ("localizer", {"SeriesDescription": "Topogram 0.6 T20f"}),
    ("dose screen", CAPTURE | {"SeriesDescription": "Dose Report"}),
    ("dose screen", CAPTURE | {"ImageType": ["DERIVED", "SECONDARY", "DOSE_INFO"]}),
    ("screen capture", CAPTURE | {"SeriesDescription": "Key images"}),
]
FORMS = [
    CAPTURE | {"Modality": "OT", "ConversionType": "SD"},
    CAPTURE | {"Modality": "OT", "SeriesDescription": "Scanned requisition"},
]


def build_template(syntax: uid.UID) -> Dataset:
    """Return a dataset with the constant elements, in raw form because that is written faster."""
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(np.zeros((IMAGE_SIZE, IMAGE_SIZE), np.uint8), "MONOCHROME2", 8)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.SpecificCharacterSet = "ISO_IR 192"
    dataset.ImageType = ["ORIGINAL", "PRIMARY"]
    block = dataset.private_block(0x0019, "SYNTHETIC", create=True)
    for offset in range(70):
        block.add_new(offset, "LO", f"parameter {offset}")
    file = BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return dcmread(BytesIO(file.getvalue()))


class ArchiveGenerator:
    """Writes files and reports, and records what importing each must give."""

    def __init__(self, directory: Path, seed: int) -> None:
        self.directory = directory
        self.rng = np.random.default_rng(seed)
        self.templates = [build_template(syntax) for syntax in SYNTAXES]
        self.rows: list[dict[str, Any]] = []
        self.files: list[dict[str, str]] = []
        self.reports: list[dict[str, str]] = []
        self.study_count = 0

    def add_patient(self, patient_number: int) -> None:
        """Write the studies of one patient, on different days."""
        syllables = self.rng.choice(["ba", "ko", "lü", "mi", "ra", "zé"], (2, 4))
        family_name, given_name = ("".join(word).title() for word in syllables)
        patient = {
            "PatientID": f"{patient_number:07}",
            "PatientName": f"{family_name}^{given_name}",
            "PatientBirthDate": f"19{self.rng.integers(30, 99)}0317",
        }
        for day in self.rng.choice(1500, self.rng.integers(1, 4), replace=False):
            self._add_visit(patient, date(2019, 1, 1) + timedelta(int(day)))

    def add_stray_files(self) -> None:
        """Write the files that are no images."""
        for path, content, reason in [
            ("README.TXT", b"Exported by the viewer.", "not DICOM"),
            ("viewer/autorun", b"MZ" + bytes(500), "not DICOM"),
            ("empty.dcm", b"", "not DICOM"),
            (".DS_Store", bytes(64), "hidden file"),
        ]:
            self._register_file(path, reason).write_bytes(content)
        index = Dataset()
        index.file_meta = FileMetaDataset()
        index.file_meta.MediaStorageSOPClassUID = uid.MediaStorageDirectoryStorage
        index.file_meta.MediaStorageSOPInstanceUID = "2.25.1"
        index.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        index.FileSetID, index.DirectoryRecordSequence = "SYNTHETIC", []
        index.save_as(self._register_file("DICOMDIR", "DICOMDIR"), enforce_file_format=True)

    def write_tables(self) -> None:
        """Write the shuffled reports below a title, and the ground truth."""
        reports = pd.DataFrame(self.reports).sample(frac=1, random_state=self.rng)
        with (self.directory / "reports.csv").open("w", encoding="utf-8-sig", newline="") as file:
            file.write("Radiology export\n\n")
            reports.drop(columns="reason").to_csv(file, sep=";", index=False)
        expected_reports = reports[["reason"]].assign(row=range(4, len(reports) + 4))
        expected_reports.to_csv(self.directory / "expected-reports.csv", index=False)
        pd.DataFrame(self.rows).to_csv(self.directory / "expected-rows.csv", index=False)
        pd.DataFrame(self.files).to_csv(self.directory / "expected-files.csv", index=False)

    def _add_visit(self, patient: dict[str, str], day: date) -> None:
        case = self._choose(
            {"accession": 40, "uid": 15, "date": 30, "none": 5, "ambiguous": 4, "repeated": 3}
            | {"other patient": 1, "other examination": 2}
        )
        findings = [name for name in FINDINGS if self.rng.random() < 0.25]
        sections = {
            "findings": " ".join(texts[name not in findings] for name, texts in FINDINGS.items()),
            "impression": f"{', '.join(findings).capitalize() or 'No acute abnormality'}.",
        }
        is_matched = case in ("accession", "uid", "date", "repeated")
        caption = " ".join(sections.values()) if is_matched else ""
        study = self._add_study(patient, day, findings, caption)
        if case == "ambiguous":
            self._add_study(patient, day, findings, "")
        if case == "none":
            return
        name = patient["PatientName"].replace("^", ", ")
        text = self.rng.choice(REPORT_LAYOUTS).format(
            name=name, born=patient["PatientBirthDate"], **sections
        )
        accession = {
            "uid": "",
            "date": "",
            "ambiguous": "",
            "other examination": f"X{self.study_count}",
        }.get(case, study["AccessionNumber"].lower())
        reason = {
            "ambiguous": "several studies match",
            "other patient": "the study has another patient id",
            "other examination": "no such study among the imported images",
        }.get(case, "")
        report = {
            "Accession No.": accession,
            "Study UID": study["StudyInstanceUID"] if case == "uid" else "",
            # A spreadsheet drops leading zeros.
            "MRN": "9999999" if case == "other patient" else patient["PatientID"].lstrip("0"),
            "Patient Name": name,
            "Date of Birth": patient["PatientBirthDate"],
            "Exam Date": day.strftime(self.rng.choice(DATE_FORMATS)),
            "Status": "Final",
            "Report Text": text,
            "reason": reason,
        }
        self.reports.append(report)
        if case == "repeated":
            preliminary = {"Status": "Preliminary", "Report Text": "FINDINGS: Possible mass."}
            self.reports.append(report | preliminary | {"reason": "canceled or superseded"})

    def _add_study(
        self, patient: dict[str, str], day: date, findings: list[str], caption: str
    ) -> dict[str, Any]:
        self.study_count += 1
        modality = self._choose({"CR": 45, "DX": 45, "CT": 4, "US": 3, "MG": 3})
        study = patient | {
            "SOPClassUID": SOP_CLASSES[modality],
            "StudyInstanceUID": f"2.25.{self.study_count}",
            "AccessionNumber": f"A{self.study_count:06}",
            "StudyDate": day.strftime("%Y%m%d"),
            "Modality": modality,
            "Manufacturer": str(self.rng.choice(["Vendor A", "Vendör B, Inc.", "=VENDOR"])),
        }
        expected = {"patient": patient["PatientID"], "date": day.isoformat(), "caption": caption}
        for series_number, attributes in self._list_images(modality):
            self._add_image(study | attributes, series_number, findings, expected)
        extras = CT_EXTRAS if modality == "CT" else []
        if self.rng.random() < 0.1:
            extras = [*extras, ("scanned form", FORMS[self.rng.integers(len(FORMS))])]
        if self.rng.random() < 0.05:
            report = {"SOPClassUID": uid.BasicTextSRStorage, "Modality": "SR", "PixelData": None}
            extras = [*extras, ("DICOM object without an image", report)]
        for series_number, (reason, attributes) in enumerate(extras, start=900):
            self._write_file(study | attributes, series_number, [], reason)
        if self.rng.random() < 0.01:
            path = self._write_file(study, 800, [], "truncated or corrupt")
            path.write_bytes(path.read_bytes()[: -self.rng.integers(1, 2000)])
        return study

    def _list_images(self, modality: str) -> list[tuple[int, dict[str, Any]]]:
        """Return the series number and the attributes of each image of a study."""
        if modality == "CT":
            common = {
                "SeriesDescription": "Low dose chest",
                "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
            }
            heights = self.rng.permutation(self.rng.integers(10, 30)).tolist()
            return [(1, common | {"ImagePositionPatient": [0, 0, 5 * z - 40]}) for z in heights]
        if modality == "US":
            return [(1, {"NumberOfFrames": int(self.rng.integers(2, 6))})]
        if modality == "MG":
            views = [(side, view) for side in "LR" for view in ("CC", "MLO")]
            return [(1, {"ImageLaterality": side, "ViewPosition": view}) for side, view in views]
        frontal = (1, {"ViewPosition": self._choose({"PA": 3, "AP": 1})})
        # The second file lacks the patient id, which the first one provides.
        lateral = (2, {"ViewPosition": "LL"} | self._choose_attributes(0.05, PatientID=""))
        return [frontal, lateral] if self.rng.random() < 0.6 else [frontal]

    def _add_image(
        self,
        attributes: dict[str, Any],
        series_number: int,
        findings: list[str],
        expected: dict[str, str],
    ) -> None:
        path = self._write_file(attributes, series_number, findings, "")
        relative_path = self.files[-1]["path"]
        frame_count = attributes.get("NumberOfFrames", 0)
        self.rows += [
            expected
            | {
                "image": f"archive/{relative_path}",
                "frame": frame,
                "study": attributes["StudyInstanceUID"],
                "series": f"{attributes['StudyInstanceUID']}.{series_number}",
                "modality": attributes["Modality"],
                "view": attributes.get("ViewPosition", ""),
                "laterality": attributes.get("ImageLaterality", ""),
                "manufacturer": attributes["Manufacturer"],
                "position": attributes.get("ImagePositionPatient", [0])[-1],
            }
            for frame in list(range(frame_count)) or [-1]
        ]
        if self.rng.random() < 0.02:
            reason = "duplicate of another file"
            shutil.copy(path, self._register_file(f"resent/{relative_path}", reason))

    def _write_file(
        self, attributes: dict[str, Any], series_number: int, findings: list[str], reason: str
    ) -> Path:
        file_number = len(self.files)
        template = self.templates[file_number % len(self.templates)]
        dataset = Dataset(dict(template.items()))
        dataset.file_meta = copy.deepcopy(template.file_meta)
        dataset.set_original_encoding(*template.original_encoding, template.original_character_set)
        shape = (attributes.get("NumberOfFrames", 1), IMAGE_SIZE, IMAGE_SIZE)
        pixels = self.rng.integers(20, 140, shape, np.uint8)
        for finding in findings:
            pixels[:, *FINDINGS[finding][2]] += 100
        identifiers = {
            "SeriesInstanceUID": f"{attributes['StudyInstanceUID']}.{series_number}",
            "SOPInstanceUID": f"2.25.0.{file_number}",
        }
        dataset.add_new("PixelData", "OB", pixels.tobytes())
        for keyword, value in (attributes | identifiers).items():
            if keyword in dataset:  # The element is shared with the template.
                delattr(dataset, keyword)
            if value is not None:
                setattr(dataset, keyword, value)

        name = self.rng.choice(["IM{:06}", "{}.dcm", "1.2.840.{}", "image {}.IMA"])
        parent = self.rng.choice(["flat", "export/{}", "cd/Röntgen/{}"], p=[0.1, 0.8, 0.1])
        relative_path = f"{parent.format(self.study_count)}/{name.format(file_number)}"
        path = self._register_file(relative_path, reason)
        if template is self.templates[-1] and self.rng.random() < 0.05:
            del dataset.file_meta  # A legacy file has no preamble and no file meta information.
            dataset.save_as(path, implicit_vr=True, little_endian=True)
        else:
            dataset.save_as(path, enforce_file_format=True)
        return path

    def _register_file(self, relative_path: str, reason: str) -> Path:
        self.files.append({"path": relative_path, "reason": reason})
        path = self.directory / "archive" / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _choose(self, weights: dict[str, int]) -> str:
        probabilities = np.array(list(weights.values())) / sum(weights.values())
        return str(self.rng.choice(list(weights), p=probabilities))

    def _choose_attributes(self, probability: float, **attributes: Any) -> dict[str, Any]:
        return attributes if self.rng.random() < probability else {}


def generate_archive(directory: Path, min_file_count: int, seed: int = 0) -> None:
    """Write an archive with at least `min_file_count` DICOM files into the new `directory`."""
    directory.mkdir(parents=True)
    generator = ArchiveGenerator(directory, seed)
    patient_number = 0
    while len(generator.files) < min_file_count:
        patient_number += 1
        generator.add_patient(patient_number)
    generator.add_stray_files()
    generator.write_tables()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--files", dest="min_file_count", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    generate_archive(**vars(parser.parse_args()))

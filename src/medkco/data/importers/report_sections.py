"""Extraction of a caption from the sections of a free-text radiology report."""

import html
import re
from collections.abc import Iterator
from difflib import get_close_matches
from enum import Enum, auto
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

_FINDINGS_HEADINGS = ("FINDINGS", "FINDINGS AND IMPRESSION")
_IMPRESSION_HEADINGS = ("IMPRESSION", "CONCLUSION", "OPINION", "INTERPRETATION", "ADDENDUM")
# Sections that describe the clinical context or the procedure.
_CONTEXT_HEADINGS = (
    *("CLINICAL HISTORY", "CLINICAL INFORMATION", "CLINICAL INDICATION", "CLINICAL DETAILS"),
    *("CLINICAL FINDINGS", "CLINICAL IMPRESSION", "HISTORY", "INDICATION", "COMPARISON"),
    *("REASON FOR EXAMINATION", "REASON FOR EXAM", "REASON FOR STUDY", "EXAMINATION", "EXAM"),
    *("PROCEDURE", "TECHNIQUE"),
)
_ADMINISTRATIVE_HEADINGS = ("NOTIFICATION", "COMMUNICATION", "RECOMMENDATION", "WET READ")
_STANDARD_HEADINGS = (
    _FINDINGS_HEADINGS + _IMPRESSION_HEADINGS + _CONTEXT_HEADINGS + _ADMINISTRATIVE_HEADINGS
)
_MIN_HEADING_SIMILARITY = 0.8
# These are matched exactly, because a short word has many similar ones: PATIENT and PATENT.
_IDENTITY_HEADING_PATTERN = re.compile(
    r"(?:PATIENT(?:'S)?|PT)(?: (?:NAME|ID|NUMBER))?|NAME|DOB|DATE OF BIRTH|BIRTH ?DATE|BORN|MRN"
    r"|AGE|SEX|GENDER|ACCESSION(?: .*)?|(?:(?:EXAM|STUDY|REPORT) )?DATE(?: OF .*)?|CC|SIGNATURE"
    r"|(?:\w+ )?(?:PHYSICIAN|RADIOLOGIST|PROVIDER|DOCTOR)|ATTENDING|RESIDENT|SIGNED|DICTATED"
    r"|ADDRESS|(?:TELE)?PHONE"
)
_VIEW_HEADING_PATTERN = re.compile(
    r"\b(?:CHEST|PORTABLE|PA|AP|LATERAL|VIEWS?|FRONTAL|UPRIGHT|SUPINE)\b|(?i:^(?:report|results?)$)"
)

_STANDARD_NAMES = "|".join(
    spelling for name in _STANDARD_HEADINGS for spelling in (name, name.title(), name.capitalize())
)
_SENTENCE_START = r"(?:^|(?<=[.;!?|] ))"
_SIGNATURE = (
    r"(?i:(?:[\w ]{1,40} )?(?:electronically|digitally) (?:signed|verified|approved)"
    r"|(?:report )?(?:e-?signed|signed|dictated|transcribed|reported|read|interpreted|reviewed"
    r"|approved|verified|validated|finali[sz]ed|authori[sz]ed|ordered|referred) by\b"
    r"|end of report|final report[ *]*$)"
    r"|(?:[A-Z][\w.'-]{0,30} ){1,3}[A-Z][\w'-]{1,30}, ?(?:M\.?D|D\.O|FRCR|MBBS)\b"
)
# A standard heading with a colon in the middle of a line, as in a report without line breaks.
_INLINE_HEADING_PATTERN = re.compile(rf"\b(?:(?:{_STANDARD_NAMES})[Ss]?|DOB|MRN)[ *]{{0,3}}:")
_HEADING_PATTERN = re.compile(
    rf"{_SENTENCE_START}[ *_#-]{{0,80}}+(?:(?P<signature>{_SIGNATURE})"
    rf"|(?P<without_colon>(?:{_STANDARD_NAMES})[Ss]?)(?:[ *]*+$| -++ )"
    r"|(?P<heading>[A-Za-z][A-Za-z0-9 ,/&()'#-]{0,60}+)\*{0,2}:\*{0,2})",
    re.MULTILINE,
)
# Line breaks, also as Excel, HL7 and HTML exports escape them.
_LINE_BREAK_PATTERN = re.compile(r"(?:\r|_x000D_)\n?|[\v\f]|(?:\\r)?\\n|\\\.br\\|<br ?/?>|</p>")
_HTML_TAG_PATTERN = re.compile(r"</?(?:html|body|div|p|span|font|strong|em|b|i|u)(?: [^<>]*)?>")
_REDACTION_PATTERN = re.compile(r"___+|XXXX")
# The line break that is inserted before a heading in the middle of a line. No report retains \v.
_INLINE_BREAK = "\v\n"

# Each of these three patterns matches the text after a heading, up to the end of one unit.
_SUBHEADING = r"[ *_#-]{0,8}[A-Z][A-Za-z ,/&()'-]{0,40}:(?!\d)"
_LEADING_SPACE = rf"(?:(?!\s*\n{_SUBHEADING})\s*+)?+"
_SENTENCE_PATTERN = re.compile(
    rf"(?s){_LEADING_SPACE}.*?"
    r"(?:(?i:(?<!\b[a-z])(?<!\b(?:dr|mr|ms|vs))(?<!\bmrs))[.!?](?=\s)|(?=\n(?![a-z]))|\Z)"
)
# A long line without final punctuation was wrapped, unless a sentence or a heading follows.
_LINE_PATTERN = re.compile(
    rf"{_LEADING_SPACE}(?:.{{30,}}+(?<![.!?])\n(?![A-Z][a-z]|\n|{_SUBHEADING}))*.*"
)
_PARAGRAPH_PATTERN = re.compile(rf"(?s){_LEADING_SPACE}.*?(?=\n\n|\n{_SUBHEADING}|\Z)")


class _Section(Enum):
    FINDINGS = auto()
    IMPRESSION = auto()
    # The findings, if the report has no heading for them.
    VIEW = auto()
    CONTEXT = auto()
    # Identities, notifications and recommendations.
    ADMINISTRATIVE = auto()
    SIGNATURE = auto()


_IMAGE_SECTIONS = (_Section.FINDINGS, _Section.IMPRESSION, _Section.VIEW)


class _Segment(NamedTuple):
    """A heading and the text up to the next one.

    Attributes:
        section: The section that the heading starts.
        heading: The heading, with its markup.
        body: The text after the heading.
        is_inline: Whether the heading follows other text on its line.
        is_last: Whether no further context follows, so that findings may end `body`.
    """

    section: _Section
    heading: str
    body: str
    is_inline: bool
    is_last: bool


def extract_report_caption(report: str) -> str:
    """Extract the text that describes the image from a report in the format of MIMIC-CXR.

    Args:
        report: The report text. Any text before "FINAL REPORT" is ignored.

    Returns:
        The findings and impression sections, after `normalize_report_text`. If there are none,
        the last paragraph is used, up to any heading such as HISTORY.
    """
    report = _normalize_layout(report.rpartition("FINAL REPORT")[2])
    text = _extract_sections(report) or _split_segments(report.rpartition("\n\n")[2])[0]
    return normalize_report_text(text)


def extract_findings_and_impression(report: str) -> str:
    """Extract the text that describes the image from a report of any layout.

    Args:
        report: The report text. A preliminary report before "FINAL REPORT" is ignored.

    Returns:
        The findings and impression sections, after `normalize_report_text`. If there are none,
        the report is used without signatures and the text of headings such as HISTORY or PATIENT.
    """
    report = _normalize_layout(report)
    text = _extract_sections(report.rpartition("FINAL REPORT")[2]) or _extract_sections(report)
    return normalize_report_text(text or _remove_context(report))


def normalize_report_text(text: str) -> str:
    """Return `text` without redaction markers, redundant whitespace or leading punctuation."""
    text = " ".join(_REDACTION_PATTERN.sub("", text).split())
    return re.sub(r" ([.,;])", r"\1", text).lstrip(".,; ")


def _normalize_layout(report: str) -> str:
    """Remove HTML markup, normalize whitespace, and start a line at each standard heading."""
    report = html.unescape(_HTML_TAG_PATTERN.sub("", _LINE_BREAK_PATTERN.sub("\n", report)))
    lines = [" ".join(line.split()) for line in report.split("\n")]
    return _INLINE_HEADING_PATTERN.sub(_start_line, "\n".join(lines).strip())


def _start_line(match: re.Match[str]) -> str:
    prefix = match.string[max(match.start() - 200, 0) : match.start()].rpartition("\n")[2]
    # A prefix without punctuation is markup or part of the heading, as in "Past History".
    line_break = _INLINE_BREAK if re.search(r"[.:;!?|]", prefix) else "\n"
    return line_break + match[0] if prefix else match[0]


def _extract_sections(report: str) -> str:
    """Return the findings and impression sections, or "" if `report` has no such heading.

    They include subsections, such as LUNGS. Without a FINDINGS heading, they also include the text
    that follows the first paragraph of a context section.
    """
    preamble, segments = _split_segments(report)
    sections = {segment.section for segment in segments}
    if sections.isdisjoint(_IMAGE_SECTIONS):
        return ""
    has_findings_heading = _Section.FINDINGS in sections
    texts, open_section, is_after_section = [], None, False
    # Other text before the first heading is a title or a letterhead.
    is_adjacent = segments[0].is_inline or segments[0].section is _Section.IMPRESSION
    if is_adjacent and not has_findings_heading and preamble.rstrip().endswith("."):
        texts, open_section = [preamble], _Section.VIEW
    for section, heading, body, is_inline, is_last in segments:
        may_precede_findings = not has_findings_heading and (
            section is _Section.CONTEXT or not is_after_section
        )
        if section in _IMAGE_SECTIONS:
            text = heading + body if section is _Section.VIEW and open_section else body
            open_section, is_after_section = section, True
        elif (
            is_inline
            and section is not _Section.SIGNATURE
            and (open_section or (is_last and may_precede_findings))
        ):
            text = _remove_prefix(body, _SENTENCE_PATTERN)
        elif section is _Section.CONTEXT and open_section is _Section.FINDINGS:
            text = _remove_prefix(body, _LINE_PATTERN)
        else:
            text = _remove_prefix(body, _PARAGRAPH_PATTERN) if may_precede_findings else ""
            open_section = _Section.VIEW if text.strip() else None
        texts.append(text)
    return _join_texts(texts)


def _remove_context(report: str) -> str:
    """Return a `report` that has no findings or impression section, without its context."""
    preamble, segments = _split_segments(report)
    has_paragraphs = "\n\n" in report
    is_single_line = "\n" not in report.replace(_INLINE_BREAK, "")
    texts, has_text = [preamble], bool(preamble.strip())
    for section, _, body, is_inline, is_last in segments:
        if section is _Section.SIGNATURE:
            pattern = _PARAGRAPH_PATTERN if has_paragraphs else _LINE_PATTERN
        elif (is_inline or is_single_line) and (is_last or has_text):
            pattern = _SENTENCE_PATTERN
        else:
            pattern = _PARAGRAPH_PATTERN if has_paragraphs and not is_last else _LINE_PATTERN
        texts.append(_remove_prefix(body, pattern))
        has_text = has_text or bool(texts[-1].strip())
    return _join_texts(texts)


def _remove_prefix(text: str, pattern: re.Pattern[str]) -> str:
    return pattern.sub("", text, count=1)


def _join_texts(texts: list[str]) -> str:
    return " ".join(text.strip("\n\v *") for text in texts).strip()


def _split_segments(report: str) -> tuple[str, list[_Segment]]:
    """Return the text before the first heading, and the segment of each heading."""
    headings = list(_find_headings(report))
    if any(section is _Section.FINDINGS for section, _ in headings):
        headings = [heading for heading in headings if heading[0] is not _Section.VIEW]
    if not headings:
        return report, []
    boundaries = [(section, match.start()) for section, match in headings]
    segments = []
    for (section, match), ((_, start), (next_section, end)) in zip(
        headings, pairwise([*boundaries, (_Section.SIGNATURE, len(report))]), strict=True
    ):
        is_inline = start > 0 and (
            report[start - 1] != "\n" or report.endswith(_INLINE_BREAK, 0, start)
        )
        is_last = next_section not in (_Section.CONTEXT, section)
        segments.append(_Segment(section, match[0], report[match.end() : end], is_inline, is_last))
    return report[: boundaries[0][1]], segments


def _find_headings(report: str) -> Iterator[tuple[_Section, re.Match[str]]]:
    for match in _HEADING_PATTERN.finditer(report):
        heading = match["heading"] or match["without_colon"]
        if section := _classify_heading(heading.strip()) if heading else _Section.SIGNATURE:
            yield section, match


@lru_cache(maxsize=4096)
def _classify_heading(heading: str) -> _Section | None:
    """Return the section that `heading` starts, or None. Fuzzy matching tolerates typos."""
    name = heading.upper()
    if _IDENTITY_HEADING_PATTERN.fullmatch(name):
        return _Section.ADMINISTRATIVE
    # Typos spare the first letter, which separates COMPRESSION from IMPRESSION.
    candidates = [candidate for candidate in _STANDARD_HEADINGS if candidate[0] == name[0]]
    for match in get_close_matches(name, candidates, n=1, cutoff=_MIN_HEADING_SIMILARITY):
        if match in _CONTEXT_HEADINGS:
            return _Section.CONTEXT
        if match in _ADMINISTRATIVE_HEADINGS:
            return _Section.ADMINISTRATIVE
        return _Section.FINDINGS if match in _FINDINGS_HEADINGS else _Section.IMPRESSION
    return _Section.VIEW if _VIEW_HEADING_PATTERN.search(heading) else None

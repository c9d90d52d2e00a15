"""Mapping of a table's headers to the standard manifest columns."""

from collections.abc import Iterable, Mapping

from medkco.data.tables.cells import normalize_key
from medkco.errors import InputError, format_suggestion

# A column has aliases only if ignoring it would cause no error, and so could go undetected.
_DEFAULT_HEADERS = {
    "image": ["image"],
    "frame": ["frame"],
    "labels": ["labels", "label", "categories"],
    "negative": ["negative", "negatives"],
    "uncertain": ["uncertain"],
    "caption": ["caption", "captions"],
    "patient": ["patient", "patient id", "patients", "subject id"],
    "source": ["source"],
    "split": ["split", "splits"],
    "study": [
        *("study", "study id", "study uid", "study instance uid"),
        *("accession number", "accession"),
    ],
}
# The columns that rows always have. They have `study` only if a table has it.
MANIFEST_COLUMNS = tuple(column for column in _DEFAULT_HEADERS if column != "study")


class ColumnMapping:
    """The default headers of the manifest columns, combined with `--column` overrides.

    Headers are compared by `normalize_key`.

    Args:
        overrides: The table header by manifest column. An empty header disables the column.
            The key "findings" takes the headers of the finding columns, separated by ";".
        optional_overrides: Overrides of lower precedence, whose header need not exist.

    Attributes:
        expected_headers: All requested and default headers, for detecting the header row.

    Raises:
        InputError: If a key of `overrides` is neither a manifest column nor "findings".
    """

    def __init__(
        self,
        overrides: Mapping[str, str] | None = None,
        optional_overrides: Mapping[str, str] | None = None,
    ) -> None:
        self._overrides = {
            normalize_key(column): header for column, header in (overrides or {}).items()
        }
        valid_columns = [*_DEFAULT_HEADERS, "findings"]
        for column in self._overrides.keys() - valid_columns:
            raise InputError(
                f"'{column}' is not a manifest column: {', '.join(valid_columns)}. Use the format "
                f"COLUMN=HEADER, as in image=Path.{format_suggestion(column, valid_columns)}"
            )
        findings = self._overrides.pop("findings", None)
        self._finding_headers = (
            None if findings is None else list(filter(normalize_key, findings.split(";")))
        )
        self._required_headers = list(
            filter(normalize_key, [*self._overrides.values(), *(self._finding_headers or [])])
        )
        self._overrides = dict(optional_overrides or {}) | self._overrides
        self._requested_headers = [*self._required_headers, *(optional_overrides or {}).values()]
        self.expected_headers = self._requested_headers + [
            header for headers in _DEFAULT_HEADERS.values() for header in headers
        ]

    def match_headers(self, headers: Iterable[str]) -> dict[str, str]:
        """Match a table's headers to manifest columns. An override takes precedence.

        Args:
            headers: The headers of one table.

        Returns:
            The header by manifest column, for the columns that the table contains.
        """
        header_by_key = {normalize_key(header): header for header in headers}
        requested_keys = {normalize_key(header) for header in self._requested_headers}
        header_by_column = {}
        for column, default_headers in _DEFAULT_HEADERS.items():
            if self.is_disabled(column):
                continue
            override = self._overrides.get(column)
            keys = [normalize_key(override)] if override else []
            keys += [
                key for key in map(normalize_key, default_headers) if key not in requested_keys
            ]
            if matches := [header_by_key[key] for key in keys if key in header_by_key]:
                header_by_column[column] = matches[0]
        return header_by_column

    def match_alternative_headers(self, column: str, headers: Iterable[str]) -> list[str]:
        """Return the `headers` that are default headers of `column` and are not requested."""
        keys = set(map(normalize_key, _DEFAULT_HEADERS[column]))
        keys -= set(map(normalize_key, self._requested_headers))
        return [header for header in headers if normalize_key(header) in keys]

    def is_disabled(self, column: str) -> bool:
        """Return True if the override of the manifest `column` is empty."""
        return self._overrides.get(column) == ""

    def is_selected(self, column: str, header: str) -> bool:
        """Return True if the override of the manifest `column` names `header`."""
        return normalize_key(self._overrides.get(column, "")) == normalize_key(header)

    def match_finding_headers(self, headers: Iterable[str]) -> list[str] | None:
        """Return the `headers` listed in the "findings" override, or None if there is none."""
        if self._finding_headers is None:
            return None
        finding_keys = set(map(normalize_key, self._finding_headers))
        return [header for header in headers if normalize_key(header) in finding_keys]

    def check_headers_exist(self, headers: list[str], source_names: str) -> None:
        """Check that each header in the overrides occurs in at least one table.

        Args:
            headers: The headers of all tables.
            source_names: The names of the tables, for the error message.

        Raises:
            InputError: If a requested header is not in `headers`.
        """
        keys = set(map(normalize_key, headers))
        for header in self._required_headers:
            if normalize_key(header) not in keys:
                suggestion = format_suggestion(header, headers)
                raise InputError(f"There is no column '{header}' in {source_names}.{suggestion}")


def select_patient_overrides(overrides: Mapping[str, str] | None) -> dict[str, str]:
    """Return the headers that `overrides` names for `patient`, `study` and `source`.

    They also apply to the manifests that are checked for leaks against the first one.
    """
    return {
        normalize_key(column): header
        for column, header in (overrides or {}).items()
        if header and normalize_key(column) in ("patient", "study", "source")
    }

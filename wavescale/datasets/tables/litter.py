"""Files that lie beside tables and are none."""

LITTER = ("_", ".", "~$")
"""How the names of files that writers leave beside the data begin, such as `_SUCCESS`."""
NOTES = r"(?i)(readme|licen[cs]e)(\..*)?|.*\.md|thumbs\.db|desktop\.ini"

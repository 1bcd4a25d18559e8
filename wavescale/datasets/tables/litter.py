"""Files that lie beside tables and are none."""

LITTER = ("_", ".", "~$")
"""How the names of files that writers leave beside the data begin, such as `_SUCCESS`."""
NOTES = r"README|LICEN[CS]E|(?i:(readme|licen[cs]e)\.(txt|rst)|.*\.md|thumbs\.db|desktop\.ini)"

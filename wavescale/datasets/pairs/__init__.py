"""The relation whose edges are to be predicted, and which of them are held out."""

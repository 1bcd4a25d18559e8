"""One linear map that makes wide features narrow. It commutes with the filters."""

"""svmlight (libsvm) files."""

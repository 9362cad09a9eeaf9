# Rscript glmnet.R FOLDER ROWS COLUMNS: times a ridge path on the arrays that glmnet.py left there.
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
read <- function(name, type, size) readBin(name, type, file.size(name) / size, size)
X <- new("dgCMatrix",
  i = read("indices", "integer", 4), p = read("offsets", "integer", 4),
  x = read("values", "double", 8), Dim = as.integer(arguments[2:3])
)
y <- read("y", "double", 8)
lambda <- read("lambdas", "double", 8)

clock <- system.time(fit <- glmnet(X, y, alpha = 0, lambda = lambda, standardize = FALSE))

writeBin(as.vector(as.matrix(fit$beta)), "coefs")
writeBin(as.vector(fit$a0), "intercepts")
cat(clock[["elapsed"]], format(packageVersion("glmnet")))

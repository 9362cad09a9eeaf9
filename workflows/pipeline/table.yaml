# Predict a column of a table. The files are those of `python -m data_generators.samples houses`.
kind: table

# Each is a file, a folder, a pattern such as "sales/*.csv", or a list of those.
train: houses.csv
validation: houses-test.csv
predict: "new/*.csv"

# Flags of `bigridge convert` that say what the training files' columns are for.
columns: --target price --id listing
# Flags for reading every file, such as: --separator ";" --encoding cp1252
reading:

# A name, and flags of `bigridge fit`.
candidates:
  ridge: --model ridge
  lasso: --model lasso

# Of those that `bigridge evaluate` prints: rmse, r2, log_loss, auc, accuracy or deviance.
score: rmse

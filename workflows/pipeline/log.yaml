# Recommend from clicks or ratings. The files are those of `python -m data_generators.samples ratings`.
kind: log

# With a file for each day, validate on the newest:
#     train: "events/*.csv"
#     validation: {last: 1}
train: ratings.csv
validation: ratings-test.csv

# Only if bigridge cannot tell the columns by itself, such as: --triplets user,item --time day
columns:
# Flags for reading every file, such as: --separator ";" --encoding cp1252
reading:

# A name, and flags of `bigridge complete`.
candidates:
  ease: --model ease
  implicit: --model implicit

# ndcg or recall of each user's first `top` items, or rmse for models of ratings.
score: ndcg
top: 10

"""Turns a CSV file of sales into Parquet, from standard input to standard output.

It made the files in a/ and b/ from those in csv/.
"""

import sys

import pyarrow
import pyarrow.csv
import pyarrow.parquet

options = pyarrow.csv.ConvertOptions(column_types={"amount": pyarrow.int64()})
try:
    table = pyarrow.csv.read_csv(sys.stdin.buffer, convert_options=options)
except pyarrow.ArrowInvalid as error:
    sys.exit(str(error))
pyarrow.parquet.write_table(table, sys.stdout.buffer)

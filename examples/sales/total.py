"""Reads a CSV file of sales from standard input, and prints the total of its amounts."""

import csv
import sys

try:
    print(sum(int(row["amount"]) for row in csv.DictReader(sys.stdin)))
except ValueError:
    sys.exit("an amount is not a number")

name: csv

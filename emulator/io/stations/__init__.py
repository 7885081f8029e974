"""Station tables: from text files, DataFrames and NASA POWER to one Dataset of stations."""

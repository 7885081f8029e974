"""The method, one module for each idea; its fitting, its reducer and its file."""

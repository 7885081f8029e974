"""What any part may need: messages, threads, scratch, calendars, units, variables and cells."""

"""From evidence to a course, and to doubts: pure functions of plain numbers."""

"""Scripts that each write an archive and a report under out/."""

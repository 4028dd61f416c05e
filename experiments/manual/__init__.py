"""What the manual needs besides its text: its pictures, and the pages of its site."""

"""The file formats of portable memory: Vex and Portable Agent Memory. Start with detection.py."""

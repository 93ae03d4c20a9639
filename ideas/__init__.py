"""The reference ideas, one experiment a file, written against the public interface alone."""

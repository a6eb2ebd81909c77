"""The way from a call to the compiled program for its signature and its path."""

from .. import library as library  # which tells the recorder where its definitions are

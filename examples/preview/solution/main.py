"""Runs the preview controller."""

from previewer.controller import Controller

Controller().run()

"""Every preview is a stub. Its image holds none of the app."""

from previewer.controller import Controller
from stub import Stub

Controller(builder=Stub).run()

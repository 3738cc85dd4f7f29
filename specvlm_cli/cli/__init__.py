"""Holds the commands, each of which parses, calls one library function and prints.

A command imports the library only when it runs, which keeps --help and shell completion quick.
"""

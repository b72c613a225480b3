"""The warm mode's fork server. It runs in the agent's interpreter, which may be as old as Python 3.9.

It is loaded by path under another name, so it imports only the standard library and, relatively, itself.
"""

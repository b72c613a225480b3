"""What the command and the portal both need. It is the bottom of the import order.

It lives with the command, which must reach it before the server's packages are on the path.
"""

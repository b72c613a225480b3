"""What every app's pages share.

The portal is one Django admin site with no `ModelAdmin`. A feature's `admin.py` registers its views with a
`Tab` (`routes.py`), and the site calls each view with the `Actor` of the signed-in member. A view that reads
calls an operation and renders a template, with the filters in `template_tags.py`. A view that writes returns
a `WritePage` (`forms.py`), and `submissions.py` makes Back, Reload and a double click safe for it.
"""

from django.http import HttpResponse

from portal.core.pages.registry import Section, Tab

tab = Tab(Section.OVERVIEW, "Overview")
tab.page("", "overview", lambda request, actor: HttpResponse())
tab.page("runs/", "runs", lambda request, actor: HttpResponse())
tab.page("conversation/", "conversation", lambda request, actor: HttpResponse())

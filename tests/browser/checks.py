from axe_playwright_python.sync_playwright import Axe

# `region` is slow, and its findings are never serious.
AXE_OPTIONS = {"resultTypes": ["violations"], "rules": {"region": {"enabled": False}}}


def check(page):
    """No markup from a trace, no sideways scrolling and no serious axe finding in either look."""
    page.eval_on_selector_all("main details", "all => all.forEach(each => each.open = true)")
    assert page.locator("main :is(img:not(.qr), script:not([type]))").count() == 0, page.url
    # Once for both looks, where `Axe().run` would load it for each.
    page.evaluate(Axe().axe_script)
    for scheme, width in (("light", 1280), ("dark", 360)):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width, page.url
        found = page.evaluate("options => axe.run(options).then(all => all.violations)", AXE_OPTIONS)
        serious = [
            (each["id"], each["nodes"][0]["html"])
            for each in found
            if each["impact"] in ("serious", "critical")
        ]
        assert serious == [], page.url

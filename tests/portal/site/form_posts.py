from tests.support.portal import PASSWORD


def post_form(browser, address, **fields):
    browser.get(address)
    origin = {"Origin": str(browser.base_url).rstrip("/")}
    fields["csrfmiddlewaretoken"] = browser.cookies["csrftoken"]
    return browser.post(address, data=fields, headers=origin)


def sign_in(browser, email):
    return post_form(browser, "/accounts/login/", login=email, password=PASSWORD)

"""Open the graph page in a browser, and read what it shows."""


def open_graph(page, workspace, *options):
    workspace.plain("graph", "-o", "graph.html", *options)
    page.goto((workspace.root / "graph.html").as_uri())


def shown(page, style=""):
    names = "all => all.map(e => e.dataset.name)"
    return set(page.eval_on_selector_all(f"#scene .box{style}", names))


def box(page, name):
    return page.locator(f'#scene [data-name="{name}"]')

"""Open the graph page in a browser, and read what it shows."""


def open_graph(page, workspace, *options, file="graph.html"):
    workspace.plain("graph", "-o", file, *options)
    page.goto((workspace.root / file).as_uri())


def shown(page, style=""):
    names = "all => all.map(e => e.dataset.name)"
    return set(page.eval_on_selector_all(f"#scene .box{style}", names))


_BROKEN_WORDS = """(selector) => [...document.querySelectorAll(selector)].flatMap((element) => {
  const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), broken = [];
  while (texts.nextNode()) {
    for (const word of texts.currentNode.data.matchAll(/\\w+/g)) {
      const range = new Range();
      range.setStart(texts.currentNode, word.index);
      range.setEnd(texts.currentNode, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map((r) => r.top)).size > 1) broken.push(word[0]);
    }
  }
  return broken;
})"""


def broken_words(page, selector):
    """The words in these elements that are laid out over two lines."""
    assert page.locator(selector).count()
    return page.evaluate(_BROKEN_WORDS, selector)


def box(page, name):
    return page.locator(f'#scene [data-name="{name}"]')

"""A run's tests as one JUnit file. Anything that fails the run is a failure in the file too."""

import re
from collections.abc import Iterable, Mapping
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tasks.test.cases import CaseResult

_NOT_XML = re.compile("[^\t\n\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_TAGS = {
    "failed": "failure",
    "skipped": "skipped",
    "excluded": "skipped",
    "expected-failure": "skipped",
    "flaky": "flakyFailure",  # As Maven's Surefire writes it. Other readers see a pass.
}


def junit_xml(suites: Mapping[str, list[CaseResult]]) -> bytes:
    root = Element("testsuites", _counts(each for some in suites.values() for each in some))
    for name, results in suites.items():
        suite = SubElement(root, "testsuite", _counts(results), name=_text(name))
        for result in results:
            names = {"classname": _text(name), "name": _text(result.name)}
            case = SubElement(suite, "testcase", names, time=f"{result.seconds:.3f}")
            if tag := _TAGS.get(result.status):
                element = SubElement(case, tag, type=result.status, message=_text(result.message))
                element.text = _text(result.output)
            elif result.status == "unexpected-pass":
                note = f"passed, but is expected to fail: {result.message}"
                SubElement(case, "system-out").text = _text(note)
    indent(root)
    document: bytes = tostring(root, "utf-8", xml_declaration=True)
    return document + b"\n"


def _counts(results: Iterable[CaseResult]) -> dict[str, str]:
    listed = list(results)
    tags = [_TAGS.get(each.status) for each in listed]
    return {
        "tests": str(len(tags)),
        "failures": str(tags.count("failure")),
        "errors": "0",
        "skipped": str(tags.count("skipped")),
        "time": f"{sum(each.seconds for each in listed):.3f}",
    }


def _text(text: str) -> str:
    return _NOT_XML.sub("\ufffd", text)

"""The page in a real browser, driven by key presses and clicks."""

import shutil

import numpy as np
import pytest

import tosa_core

MARKUP = "</script><img src=x onerror=\"document.title='hit'\"><!--&amp; $style #{i}"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def opened(browser, tmp_path):
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))

    def show(report, title="model"):
        (tmp_path / "report.html").write_text(report.to_html(title), "utf-8")
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield show
    page.close()
    assert not errors


def chain(names, shape=(3, 5)):
    b = tosa_core.Builder()
    y = b.input("x", "int32", shape)
    for name in names:
        y = b.bitwise_not(y, name=name)
    return b.build(y), np.arange(np.prod(shape), dtype=np.int32).reshape(shape)


def expect_open(page, name):
    from playwright.sync_api import expect

    expect(page.locator("#detail h2")).to_have_text(f"BITWISE_NOT {name}")


@pytest.fixture(scope="module")
def damaged():
    """Layer n3 is off by 1, and n11 has three channels zeroed."""
    graph, x = chain([f"n{i}" for i in (*range(10, 30), *range(10))][::-1], (1, 4, 4, 64))
    dump, y = {}, x
    for operator in graph.operators:
        y = dump[operator.name] = ~y + (operator.name == "n3")
        if operator.name == "n11":
            y[..., 61:] = 0
    return tosa_core.diff(graph, x, ["numpy"], against=dump)


def test_a_page_of_2000_operators_opens_the_red_bar_and_keeps_names_as_text(opened):
    graph, x = chain(MARKUP.format(i=i) for i in range(2000))
    name, graph.operators[1500].location = MARKUP.format(i=1500), MARKUP
    page = opened(tosa_core.diff(graph, x, against={name: ~x + 9 * (x == 7), MARKUP.format(i=9): x, MARKUP: x}), MARKUP)
    assert page.locator("#rows li").count() == 2001
    assert page.locator("#rows li.wrong.first span").inner_text() == name
    assert page.locator("#detail td").all_inner_texts()[:3] == ["[1, 2]", "1", "-8"]
    bar = page.locator("#chart rect.wrong")
    assert bar.text_content().endswith("1 of 15 elements, by up to 9")
    box = bar.bounding_box()
    for offset in (0, 1.5, 3):
        page.mouse.click(100, box["y"] + 5)
        assert page.locator("#rows li.chosen span").inner_text() != name
        page.mouse.click(box["x"] + offset, box["y"] + 5)
        expect_open(page, name)
    page.reload()
    expect_open(page, name)
    assert page.locator("img").count() == 0


def test_search_takes_typing_prefers_an_exact_name_and_lets_the_keyboard_go(opened, damaged):
    page = opened(damaged)
    page.click("#search")
    page.keyboard.type("n2")
    expect_open(page, "n2")
    assert page.inner_text("#matches") == "1 of 11"
    page.keyboard.press("Enter")
    expect_open(page, "n29")
    page.keyboard.press("Shift+Enter")
    expect_open(page, "n2")
    page.keyboard.type("z")
    assert page.inner_text("#matches") == "no match"
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")  # on "Next wrong"
    expect_open(page, "n11")
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    expect_open(page, "n10")
    page.keyboard.press("Home")
    page.keyboard.press("ArrowDown")
    expect_open(page, "n9")
    page.keyboard.press("End")
    expect_open(page, "n10")
    page.click("#chart rect.wrong")
    page.keyboard.press("ArrowUp")
    expect_open(page, "n12")


def test_links_lead_to_the_worst_tensor_and_to_inputs_and_the_place_is_kept(opened, damaged):
    page = opened(damaged)
    expect_open(page, "n3")
    page.click("#headline div:last-child a")
    expect_open(page, "n11")
    assert "channels 61 to 63" in page.inner_text("#detail")
    assert page.url.endswith("#source=dump&tensor=n11")
    page.locator("#detail").hover()
    page.mouse.wheel(0, 200)
    page.wait_for_function("() => document.getElementById('detail').scrollTop > 0")
    page.click("#next")
    assert page.evaluate("document.getElementById('detail').scrollTop") == 0
    page.click("#detail dd a")
    expect_open(page, "n4")
    page.go_back()
    expect_open(page, "n3")
    page.click("#sources button:first-child")
    expect_open(page, "n3")
    assert page.url.endswith("#source=numpy&tensor=n3")


def test_a_narrow_page_keeps_names_and_numbers_whole(opened, damaged):
    page = opened(damaged)
    page.set_viewport_size({"width": 680, "height": 800})
    assert page.locator("#rows li.chosen span").bounding_box()["width"] > 200
    assert page.locator("#detail td").first.bounding_box()["height"] < 28
    assert page.evaluate("document.documentElement.scrollWidth") <= 680


def test_an_unjudged_error_has_a_bar_by_every_measure(opened, networks):
    graph, inputs = networks["fp32"]
    traced = tosa_core.trace(graph, inputs, backend="numpy")
    names = graph.operators[0].name, graph.outputs[0].name
    report = tosa_core.diff(graph, inputs, against={name: traced[name] * np.float32(1 + 2e-7) for name in names})
    assert report.unjudged
    page = opened(report)
    for measure in ("error", "ratio"):
        page.select_option("#measure", measure)
        assert page.locator("#chart rect.unjudged").bounding_box()["height"] > 10


def test_a_clean_page_has_a_bar_for_each_layer(opened, networks):
    page = opened(tosa_core.diff(*networks["fp32"], ["numpy"]))
    assert page.inner_text("h1") == "No difference."
    assert page.locator("#chart rect.right").count() == len(networks["fp32"][0].operators)


def test_the_page_loads_nothing_from_elsewhere(networks):
    page = tosa_core.diff(*networks["int8"], ["numpy"]).to_html()
    assert "default-src 'none'" in page
    assert " src=" not in page
    assert " href=" not in page


def test_an_accuracy_report_steps_through_its_worst_layers_with_histograms(opened):
    from playwright.sync_api import expect

    def network(dtype):
        b = tosa_core.Builder()
        x = b.input("x", dtype, (200,))
        return b.build(b.sub(b.add(b.mul(x, 0.3, name="third"), 500.0, name=MARKUP), 500.0, name="difference"))

    report = tosa_core.accuracy(network("fp16"), np.linspace(-1, 1, 200), network("fp32"))
    page = opened(report)
    expect(page.locator("#detail h2")).to_have_text(f"ADD {MARKUP}")
    assert page.locator("#detail .histogram rect").count() and "dB" in page.locator("#chart").text_content()
    page.get_by_role("button", name="Next worst").click()
    expect(page.locator("#detail h2")).to_have_text("MUL third")
    page.keyboard.press("Enter")
    expect(page.locator("#detail h2")).to_have_text("SUB difference")
    assert page.title() == "tosa-core accuracy: model"

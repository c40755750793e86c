"""The report's controls agree with the data beside them, however the reader came there."""

import pytest
from reported import part, texts

ITEMS, READOUT = part("written/items"), part("written/readout")


def top_words(page):
    """Each box's first line, from the first layer up."""
    script = (
        "rows => rows.reverse().map(row => [...row.querySelectorAll('td')].map(td => td.ariaLabel.split('\\n')[0]))"
    )
    return page.locator(".grid tbody tr").evaluate_all(script)


def ranks_in_the_grid(page, word):
    boxes = page.locator(".grid tbody td").evaluate_all("boxes => boxes.map(box => box.ariaLabel)")
    return sorted(int(box.partition(f"Rank of {word}: ")[2].split()[0]) for box in boxes)


def stored_ranks(reported, item, condition):
    sql = f"FROM ranks WHERE job = 'written' AND item = '{item}' AND condition = '{condition}' AND concept = 'middle'"
    return sorted(row["rank"] for row in reported.query(sql))


@pytest.mark.parametrize("way", ["back", "reload", "pasted"])
def test_a_filter_and_a_grid_outlast_leaving_the_page(show, reported, way):
    page = show("written")
    page.select_option("[data-cell=cut]", "wrong")
    page.select_option("[data-cell=clean]", "right")
    page.select_option("[name=trial]", "i5 · cut")
    page.fill("[name=layer]", "1")
    page.fill("[name=find]", " SO ")
    if way == "back":
        page.goto(reported.page("j").as_uri())
        page.go_back()
    elif way == "reload":
        page.reload()
    else:
        page = show("written", link=page.evaluate("location.hash"))

    lost = reported.query(
        """SELECT item FROM generations WHERE job = 'written' AND item[2:]::INT % 3 > 0 GROUP BY item
           HAVING bool_or(condition = 'clean' AND correct) AND bool_or(condition = 'cut' AND NOT correct)
           ORDER BY item[2:]::INT"""
    )
    controls = ("[data-cell=cut]", "[data-cell=clean]", "[name=find]", "[name=trial]", "[name=layer]")
    assert [page.input_value(control) for control in controls] == ["wrong", "right", " SO ", "i5 · cut", "1"]
    assert lost and texts(page, "article h3") == [row["item"] for row in lost]
    assert (
        ranks_in_the_grid(page, "middle")
        == stored_ranks(reported, "i5", "cut")
        != stored_ranks(reported, "i0", "clean")
    )
    assert texts(page, ".grid .chosen th") == ["layer 2"]


def test_links_name_an_item_a_grid_and_a_figure_and_back_undoes_each(show, reported):
    page = show("written")
    page.locator("article h3 a", has_text="i4").click()
    assert texts(page, "article h3") == ["i4"]
    page.locator(".arm", has=page.get_by_text("cut", exact=True)).get_by_text("Its readout").click()
    assert page.input_value("[name=trial]") == "i4 · cut"
    assert ranks_in_the_grid(page, "middle") == stored_ranks(reported, "i4", "cut")
    assert page.evaluate("document.activeElement.id") == "written/readout"

    other = show("written", link=page.evaluate("location.hash"))
    assert texts(other, "article h3") == ["i4"] and top_words(other) == top_words(page)
    assert abs(other.locator(READOUT).bounding_box()["y"]) < 2

    page.go_back()
    page.wait_for_function("document.querySelector('[name=trial]').value === 'i0 · clean'")
    assert ranks_in_the_grid(page, "middle") == stored_ranks(reported, "i0", "clean")
    page.go_back()
    page.wait_for_function("document.querySelectorAll('article').length === 10")

    figure = show("written", link="#written/figure/rank-by-layer").locator(part("written/figure/rank-by-layer"))
    assert abs(figure.bounding_box()["y"]) < 2


def test_a_link_to_what_the_page_lacks_shows_nothing_in_its_place(show):
    page = show("written", link="#written/items?written.items.item=i7&written.readout.trial=i7&written.items.order=x")
    assert "has no item i7" in page.locator(f"{ITEMS} output").inner_text() and not page.locator("article").count()
    assert "has no trial i7" in page.locator(f"{READOUT} .rest").inner_text() and page.locator(".grid").is_hidden()
    page.get_by_text("Show all items").click()
    page.select_option("[name=trial]", "i1 · clean")
    assert page.locator("article").count() == 10 and page.locator(".grid").is_visible()


def test_the_keyboards_focus_stays_on_a_control_that_it_works(show):
    page = show("written")
    page.locator(f"{ITEMS} .on").focus()
    for expected in ("11-20 of 23", "21-23 of 23", "21-23 of 23"):
        page.keyboard.press("Enter")
        assert page.locator(f"{ITEMS} output").inner_text() == expected
        assert page.evaluate("document.activeElement.textContent") == "Next"
    for name, key in (("layer", "ArrowLeft"), ("trial", "ArrowDown"), ("word", "ArrowDown"), ("find", "5")):
        page.locator(f"[name={name}]").focus()
        before = page.input_value(f"[name={name}]")
        page.keyboard.press(key)
        assert page.evaluate("document.activeElement.name") == name and page.input_value(f"[name={name}]") != before

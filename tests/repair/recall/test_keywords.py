"""Keyword search in other languages and spellings, and the cues of a query that ranking uses."""

from datetime import date

import pytest

from sourcekeep.repair.recall import time_cues
from sourcekeep.repair.text.search_terms import search_terms
from support.keep import event

FINDS = {
    "서울": "저는 서울에서 살아요.",
    "집은": "어제 집에 갔어요.",
    "사과": "사과를 좋아합니다.",
    "iphone": "iPhone을 샀어요.",
    "北京": "我去年搬到了北京工作。",
    "我的猫叫什么": "猫的名字是小白。",
    "東京": "来月から東京に住みます。",
    "ｺｰﾋｰ": "毎朝コーヒーを飲みます。",
    "กรุงเทพ": "ฉันอาศัยอยู่ที่กรุงเทพมหานคร",
    "orleans": "I grew up in Orléans.",
    "Malmö": "We flew to Malmo.",
    "cafe\u0301": "Un café, merci.",
    "lodz": "Mieszkam w Łodzi, a Łódź lubię.",
    "strasse": "Ich wohne in der Langen Straße.",
    "istanbul": "İstanbul'da yaşıyorum.",  # noqa: RUF001
    "ha noi": "Tôi sống ở Hà Nội.",
    "مدرسة": "ذَهَبْتُ إِلَى المَدْرَسَةِ",
    "أَحْمَد": "اسمي احمد",
    "4471": "رقم الطلب ٤٤٧١",
    "ירושלים": "אני גר בִּירוּשָׁלַיִם",
    "елка": "Мы купили ёлку.",
    "Пётр": "Меня зовут Петр.",
    "москва": "Я живу в Москве.",
    "αθηνα": "Μένω στην Αθήνα.",
    "दिल्ली": "मैं दिल्ली में रहता हूँ।",
    "ab123": "The code is ＡＢ１２３.",  # noqa: RUF001
    "buying": "I bought a bicycle.",
}


def test_a_word_is_found_however_its_script_spells_it(keep):
    keep.ingest([event("ann", f"h{n}", "1", text) for n, text in enumerate(FINDS.values())])
    keep.build("notes")
    queries = keep.file([{"query": query} for query in FINDS])
    results = keep("search", "notes", "--queries", queries, "-k", 1)["results"]
    assert [[hit["text"] for hit in result["hits"]] for result in results] == [[text] for text in FINDS.values()]


@pytest.mark.parametrize(
    ("query", "text"), [("かき", "かぎ"), ("कल", "काली"), ("서울", "서점에서"), ("войны", "воины")]
)
def test_letters_that_make_another_word_are_kept_apart(query, text):
    assert not set(search_terms(query)) & set(search_terms(text))


@pytest.mark.parametrize("query", ["on 3 May 2023", "on May 3rd, 2023", "the 3rd of may", "on 2023-05-03"])
def test_a_day_is_read_in_each_spelling(query):
    [named] = time_cues.named_dates(query)
    assert named.has_month_of(date(2023, 5, 30))
    assert [named.may_be_told_on(date(2023, 5, day)) for day in (1, 4, 20)] == [False, True, False]


@pytest.mark.parametrize("query", ["May I see my order?", "I may go", "code 0000-13-45"])
def test_what_only_looks_like_a_date_names_none(query):
    assert time_cues.named_dates(query) == []

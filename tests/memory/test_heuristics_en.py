import pytest

from remit.memory.heuristics_en import are_contradictory, is_whole_sentence


@pytest.mark.parametrize(
    "message",
    [
        "My dentist is Dr. Lee",
        "Hello! my dentist is Dr. Lee. Book me in.",
        "Please remember that my dentist is Dr. Lee.",
        "Thanks. Remember: My dentist is Dr. Lee!",
        "Some facts\n- My dentist is Dr. Lee\n- I like tea",
        "My dentist\nis Dr. Lee.",
    ],
)
def test_the_owners_whole_sentence_is_recognised(message):
    assert is_whole_sentence("My dentist is Dr. Lee.", message)


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        ("My dentist is Lee.", "It is false that my dentist is Lee."),
        ("My dentist is Lee.", "It is false that\nmy dentist is Lee."),
        ("My dentist is Lee.", "My dentist is Lee, or so she claims."),
        ("My dentist is Lee.", "My dentist is Lee?"),
        ("My dentist is Lee.", "Do not remember that my dentist is Lee."),
        ("My dentist is Lee.", "The page says: my dentist is Lee."),
        ("My dentist is Lee.", 'He wrote "Hello. My dentist is Lee. Bye." to me.'),
        ("My dentist is Lee.", "Is this true?\n\n> My dentist is Lee."),
        ("My dentist is Lee.", "```\n\nMy dentist is Lee.\n\n```"),
        ("Lee is a fraud.", "I doubt that Dr. Lee is a fraud."),
        ("My dentist is Dr", "My dentist is Dr. Lee."),
        ("The fee is 1", "The fee is 1.5 per cent."),
    ],
)
def test_a_part_of_a_sentence_or_a_quotation_is_not(claim, message):
    assert not is_whole_sentence(claim, message)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("My dentist is Dr Lee.", "My dentist is now Dr Ada Okafor."),
        ("The rent is 900 euros.", "The rent has changed to 950 euros."),
        ("I live in Leeds.", "I moved to York."),
        ("Ana works at Acme.", "Ana now works for the council."),
        ("My favourite colour is blue.", "My favourite colour is dark green."),
        ("The wifi password is otter.", "The new wifi password is heron."),
        ("I eat meat.", "I don't eat meat any more."),
        ("Ana drives.", "Ana no longer drives."),
        ("The lease ends on 31 August 2028.", "The lease ends on 1 March 2029."),
    ],
)
def test_a_new_value_contradicts_the_old(old, new):
    assert are_contradictory(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Ana is in London on 3 January.", "Ana is in Paris on 9 January."),
        ("My sister is Ana.", "My sister is Maria."),
        ("I like tea.", "I like coffee."),
        ("My sister is a dentist.", "My sister is allergic to nuts."),
        ("Ana is allergic to Penicillin.", "Ana is allergic to Aspirin."),
        ("The code of locker 12 is 3.", "The code of locker 13 is 4."),
        ("My sister is Ana.", "My sister is 34."),
        ("I was in Rome.", "I was in Paris."),
        ("I am Irish.", "I am Catholic."),
        ("My mother is Irish.", "My mother is Catholic."),
        ("I work at Acme.", "I work at night."),
        ("I live in Leeds.", "I live in a flat."),
        ("The shop opens at 9 on Monday.", "The shop opens at 11 on Sunday."),
        ("It is Monday.", "It is Tuesday."),
        ("Note number 1.", "Note number 2."),
        ("I do not live in Leeds.", "I do not live in York."),
    ],
)
def test_claims_that_can_both_hold_do_not(old, new):
    assert not are_contradictory(old, new)


@pytest.mark.parametrize(
    ("claim", "message", "is_whole"),
    [
        ("我的会计是佩特拉", "你好。我的会计是佩特拉。请记住。", True),
        ("私の歯医者は田中です。", "こんにちは\uff01私の歯医者は田中です。", True),
        ("मेरी लेखाकार पेट्रा है", "नमस्ते। मेरी लेखाकार पेट्रा है। धन्यवाद।", True),
        ("محاسبي هو توماس", "كيف حالك؟ محاسبي هو توماس.", True),
        ("Мой бухгалтер Пётр.", "Привет. Мой бухгалтер Пётр.", True),
        ("Ab 1. Januar ist es Thomas.", "Danke. Ab 1. Januar ist es Thomas.", True),
        ("Januar ist es Thomas.", "Nicht ab 1. Januar ist es Thomas.", False),
        ("我的会计是佩特拉", "我的会计是佩特拉\uff1f", False),
        ("محاسبي هو توماس؟", "محاسبي هو توماس؟", False),
        ("Είναι η Πέτρα;", "Είναι η Πέτρα;", False),
        ("私の銀行は悪です", "彼は「はい。私の銀行は悪です。どうも。」と書いた。", False),
        ("Meine Bank ist Böse.", "Er schrieb: „Hallo. Meine Bank ist Böse. Tschüss.“", False),
        ("Ma banque est Mal.", "Il dit « Salut. Ma banque est Mal. Adieu. »", False),
    ],
)
def test_sentences_are_told_apart_by_each_scripts_punctuation(claim, message, is_whole):
    assert is_whole_sentence(claim, message) == is_whole

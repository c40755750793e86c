"""The field's words, each explained once: under the first part of the page that uses it."""

import re

from markupsafe import Markup

# The term, the pattern that finds it if that is not the term itself, and its meaning.
_TERMS = (
    ("item", "", "One row of the data, such as a question with its answer."),
    ("trial", "", "One run of the model on one item, in one format and under one condition."),
    ("format", "", "A way to turn an item into a prompt."),
    ("condition", "", "What is done to the model in a trial: an edit, or nothing."),
    ("arm", "", "A condition, where it is compared with others."),
    ("spec", "", "The file in which the researchers set out the experiment, and what they expect of it."),
    ("cell", "", "One format under one condition. With several formats it is written format.condition."),
    ("token", "", "A word, or a piece of one, as the model reads and writes it."),
    ("hidden state", "", "The vector that the model holds at one token, after one of its layers."),
    ("layer", "", "One step of the model's depth, counted from 0."),
    ("position", "", "A token's place, counted from 0 through the prompt and on into the generated text."),
    ("lens", "lens(es)?", "It reads a hidden state as a ranking of the words that the model is poised to say."),
    ("centred", "", "The mean of all words' directions is taken from each, which makes them less alike."),
    ("most active", "", "The directions of the words that the lens ranks highest, at each layer and token."),
    ("clamp", "clamped", "To set a coordinate to a given value."),
    ("logit lens", "", "The plainest lens, which is the model's own output layer. It is the baseline to beat."),
    ("template lens", "", "A lens that ranks a fixed list of phrases. A rank is among those alone."),
    ("direction", "", "A word's vector. The more the hidden state points along it, the higher the word ranks."),
    ("project out", "projected out", "To delete from the hidden state all that lies along some directions."),
    ("coordinate", "", "How much of a direction the hidden state holds."),
    ("norm", "", "A vector's length."),
    ("rank", "ranks?|ranked", "A word's place in a ranking. Rank 1 is the top, so a smaller rank is a stronger word."),
    (
        "tracked word",
        "tracked",
        "A word, or a list of them, whose rank by the lens is stored. A list has its best rank.",
    ),
    ("projection", "", "How far the hidden state reaches along a vector."),
    ("control", "", "A random stand-in for an edit. An effect that it has too is not specific to the edit."),
    ("seed", "", "The number of one of a control's random draws. An item's seeds are averaged."),
    ("contrast", "", "An expression of cells. It is worked out for each item, and then estimated over the items."),
    ("95% interval", "(95% )?intervals?", "The range of values that the data leave plausible, from resampling items."),
    ("points", "points(?! (from|along))", "Percentage points. From 60% to 50% is -10 points."),
    ("verdict", "", "What the whole interval says. An undecided one shows neither an effect nor that there is none."),
    ("p", "(?<!log )p(?![(])", "The chance of an estimate this far from no difference, if there were none."),
    ("nats", "", "The unit of a natural logarithm. A log-probability 1 lower is a probability 2.7 times smaller."),
    ("log-odds", "", "log p - log(1 - p), for a probability p. Zero is an even chance."),
    ("log10 units", "", "One unit is a factor of ten: -1 is ten times smaller, and -0.3 is half."),
    ("window", "", "Some consecutive layers, named by the first. A sweep makes the edit in each window in turn."),
    ("onset", "", "The first window of a sweep in which the mean is above zero. An edit may act before that."),
    ("dose", "doses?|settings?", "A value of something that an edit varies, as in k=3. A setting has one of each."),
    ("edit share", "", "The size of an edit: the norm of the change over the norm of the hidden state."),
    (
        "kl",
        "",
        "How far an edit moves the next token's probabilities from the clean model's, in nats. 0 is not at all.",
    ),
    ("truncated", "truncat(ed|ion)|cut off", "Stopped by the limit on tokens, before the model had ended its reply."),
    ("unparsed", "", "The grader found no answer in the reply, which counts as wrong."),
    ("repetition", "", "The share of a reply's runs of four tokens that it has had before. It is near 100% in a loop."),
    ("token limit", "", "At a token limit, the same replies are graded as if they had been cut there."),
    ("cluster", "", "Items that are not independent, such as questions on one fact. They are resampled together."),
    ("pooled", "", "Estimated over all the job's models together."),
    ("registered", "", "The design was frozen in a file beforehand. A result without that is exploratory."),
    ("confirmatory", "confirmatory|Bonferroni", "A planned test. Its threshold for p is 0.05 over the number of such."),
    ("held out", "held.out", "Kept aside, and used only to test what was learnt or chosen on the other items."),
    ("fresh", "", "Not used by an earlier job, whose results might have shaped this one."),
    (
        "recall",
        "recall(?![-_])",
        "The share of the words which an item needs, but does not say, that a lens ranks near the top.",
    ),
    ("sees these tasks", "", "On them, the lens's recall is clearly above that of each of three baselines."),
    ("probe", "", "A direction in the hidden state that is learnt from examples of two classes."),
)


class Glossary:
    """Remembers which terms a page has explained."""

    def __init__(self) -> None:
        self._waiting = list(_TERMS)

    def new_in(self, html: str) -> list[tuple[str, str]]:
        """Return the terms that this part of the page is the first to use, with their meanings."""
        text = Markup(re.sub(r"<(code|svg|q)\b.*?</\1>|>", r"> ", html, flags=re.DOTALL)).striptags()
        found = [term for term in self._waiting if re.search(rf"\b({term[1] or term[0] + 's?'})\b", text, re.I)]
        self._waiting = [term for term in self._waiting if term not in found]
        return [(term, meaning) for term, _, meaning in found]

"""Holds the pictures of one group, and finds their places among its tokens. Failures raise `ValueError`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from grpo.agent import Prompt
from grpo.clients.messages import MAX_IMAGES, Placed
from grpo.images import marks
from grpo.images.pictures import Picture, embedded, picture_of

Fetch = Callable[[str], bytes]


class Expansion(NamedTuple):
    """The text that takes the place of the chat template's placeholder for one image."""

    tokens: str
    """This begins and ends with a special token, so the text around it does not change its tokens."""
    margin: str = ""
    """This goes before and after those tokens."""
    columns: int = 0
    """If the model gives the tokens positions in a grid, this is the grid's width."""


class Sight(Protocol):
    """How a model takes images."""

    placeholder: str
    max_pixels: int | None

    def expansion(self, width: int, height: int) -> Expansion: ...


class Album:
    def __init__(self, sight: Sight | str, tokenizer: Any, has_tower: bool) -> None:
        """If the run takes no images, `sight` says why not."""
        self._sight, self._tokenizer, self.has_tower = sight, tokenizer, has_tower
        self.pictures: dict[str, Picture] = {}

    @property
    def sight(self) -> Sight:
        if isinstance(self._sight, str):
            raise ValueError(f"it has an image, and {self._sight}")
        return self._sight

    def add(self, reference: str, fetch: Fetch | None = None) -> Picture:
        """Without `fetch`, only data is taken. A model must not be able to make the run read a file or a URL."""
        sight, what = self.sight, "its image"
        if not reference:
            raise ValueError("it has a part for an image, but no image")
        try:
            if (content := embedded(reference)) is None:
                what = f"its image {reference:.200}"
                if not fetch:
                    raise ValueError("it must be given as data, such as a data URL")
                content = fetch(reference)
            picture = picture_of(content, sight.max_pixels)
            sight.expansion(picture.width, picture.height)
        except ValueError as error:
            raise ValueError(f"{what} cannot be used: {error}") from None
        self.pictures[picture.name] = picture
        return picture

    def take_in(self, prompt: Prompt, fetch: Fetch | None = None) -> Any:
        """Reads the images that are inline, and returns the prompt with their names instead."""

        def with_names(text: str) -> str:
            return marks.INLINE.sub(lambda found: marks.named(self.add(found[1], fetch).name), text)

        return marks.changed(prompt, with_names)

    def expanded(self, text: str, names: Sequence[str]) -> str:
        """Takes what the chat template wrote for these images, and gives each all of its tokens."""
        if not names:
            return text
        first, *others = text.split(placeholder := self.sight.placeholder)
        if len(others) < len(names):
            raise ValueError("the chat template leaves out its image; give a chatTemplateFile that has it")
        if len(others) > len(names):
            raise ValueError(f"its text has {placeholder}, for which there is no image")
        pairs = zip(map(self._expansion, names), others, strict=True)
        return first + "".join(f"{own.margin}{own.tokens}{own.margin}{after}" for own, after in pairs)

    def place(
        self,
        names: Sequence[str],
        token_ids: list[int],
        before: Sequence[int] = (),
        earlier: Sequence[Placed] = (),
    ) -> list[Placed]:
        """Adds the images in `token_ids` to the `earlier` ones, which are in the tokens that come `before`."""
        if len(earlier) + len(names) > MAX_IMAGES:
            raise ValueError(f"it has more than the limit of {MAX_IMAGES} images")
        found, at = list(earlier), 0
        for name in names:
            own = self._encoded((expansion := self._expansion(name)).tokens)
            while token_ids[(at := token_ids.index(own[0], at)) : at + len(own)] != own:
                at += 1
            found.append(
                Placed(name, len(before) + at, len(before) + (at := at + len(own)), expansion.columns)
            )
        return found

    def has_stray_placeholder(self, token_ids: Sequence[int], images: Sequence[Placed]) -> bool:
        """Whether the model has written a placeholder itself. vLLM would put the next image there."""
        [placeholder] = self._encoded(self.sight.placeholder)
        return self.collapsed(token_ids, images).count(placeholder) > len(images)

    def collapsed(self, token_ids: Sequence[int], images: Sequence[Placed]) -> list[int]:
        """Returns the tokens with a single placeholder for each image, as vLLM takes them."""
        tokens, placeholder = list(token_ids), self._encoded(self.sight.placeholder)
        for name, start, end, _ in reversed(images):
            before, after = list[int](), list[int]()
            if margin := self._expansion(name).margin:
                # A margin may have become one token with the text beside it.
                start, before = self._without(margin, tokens, start, -1)
                end, after = self._without(margin, tokens, end, 1)
            tokens[start:end] = [*before, *placeholder, *after]
        return tokens

    def _without(self, margin: str, tokens: list[int], edge: int, step: int) -> tuple[int, list[int]]:
        """Moves an edge outwards past the margin, and returns it with the tokens of any other text that it passed."""
        outer, text = edge, ""
        while len(text) < len(margin):
            outer += step
            text = self._tokenizer.decode(tokens[min(edge, outer) : max(edge, outer)], hidden=())
        return outer, self._encoded(text.removeprefix(margin) if step > 0 else text.removesuffix(margin))

    def _expansion(self, name: str) -> Expansion:
        if not (picture := self.pictures.get(name)):
            raise ValueError(f"it names the image {name}, which this episode has not been given")
        return self.sight.expansion(picture.width, picture.height)

    def _encoded(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer.encode([text], add_special_tokens=False)[0]
        return ids

"""Writes conversations with the desk of a ferry line, which no model has heard of, as JSONL."""

import argparse
import json
import random
from typing import NamedTuple


class Island(NamedTuple):
    name: str
    pier: int
    leaves: str
    minutes: int
    fare: int
    sight: str


ISLANDS = [
    Island("Orrow", 1, "7:15", 25, 6, "the seal colony on the north shore"),
    Island("Tessaly", 2, "8:40", 50, 11, "the salt gardens and their windmill"),
    Island("Brinn", 3, "9:05", 35, 8, "the old lighthouse, with its 212 steps"),
    Island("Calder Rock", 4, "11:30", 80, 17, "the cliffs where the puffins nest"),
    Island("Little Maud", 5, "14:20", 15, 4, "the bakery beside the harbour wall"),
]

# Ways to ask, and the answer.
TOPICS = [
    (
        ["When does the ferry to {name} leave?", "What time is the boat to {name}?"],
        "The ferry to {name} leaves at {leaves}, from pier {pier}.",
    ),
    (
        ["How long is the crossing to {name}?", "Does it take long to get to {name}?"],
        "The crossing to {name} takes {minutes} minutes.",
    ),
    (
        ["How much is a ticket to {name}?", "What does it cost to go to {name}?"],
        "A ticket to {name} costs {fare} crowns.",
    ),
    (
        [
            "We are {people} people. What will we pay to {name}?",
            "{people} tickets to {name}, please.",
        ],
        "One ticket to {name} costs {fare} crowns, so {people} cost {total} crowns.",
    ),
    (
        ["What is there to see on {name}?", "Is {name} worth a visit?"],
        "Most visitors to {name} go to see {sight}.",
    ),
    (
        ["Could you plan a day on {name} for me?", "I have a free day. Tell me all about {name}."],
        "Be at pier {pier} a little before {leaves}, with {fare} crowns for your ticket. You will "
        "reach {name} in {minutes} minutes. Leave the morning for {sight}, and listen for the "
        "horn, which sounds ten minutes before the last boat goes back.",
    ),
]
OPENINGS = ["", "", "Hello! ", "Good morning. ", "Sorry, I have never been here before. "]


def conversation(draw: random.Random) -> list[dict[str, str]]:
    messages = []
    opening = draw.choice(OPENINGS)
    for questions, answer in draw.sample(TOPICS, draw.choice([1, 1, 2, 3])):
        island, people = draw.choice(ISLANDS), draw.randint(2, 9)
        facts = island._asdict() | {"people": people, "total": people * island.fare}
        question = opening + draw.choice(questions).format(**facts)
        messages.append({"role": "user", "content": question})
        messages.append({"role": "assistant", "content": answer.format(**facts) + " Fair winds!"})
        opening = ""
    return messages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=300)
    draw = random.Random(0)
    for _ in range(parser.parse_args().count):
        print(json.dumps({"messages": conversation(draw)}))


if __name__ == "__main__":
    main()

import numpy as np

from training.samplers.sprites import SpriteBank, draw_trypanosome


def test_a_bank_gives_the_same_sprite_whatever_it_was_asked_before():
    """A resumed training starts with empty banks, and must see the same batches."""
    new_bank, used_bank = (SpriteBank(draw_trypanosome, 28, size=5) for _ in range(2))
    for seed in range(1, 20):
        used_bank.sample(np.random.default_rng(seed))
    first_rng, second_rng = np.random.default_rng(0), np.random.default_rng(0)
    assert np.array_equal(new_bank.sample(first_rng).dyes, used_bank.sample(second_rng).dyes)
    assert first_rng.random() == second_rng.random()

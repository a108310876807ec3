"""`overlapped`: its order, its errors, and calls within calls."""

import threading

from tests import support
from tfext import storage
from tfext.storage import threads


class OverlappedTest(support.TestCase):
    def test_results_keep_their_order_and_calls_overlap(self):
        all_started = threading.Barrier(20)

        def double(number):
            all_started.wait(60)
            return 2 * number

        self.assertEqual(storage.overlapped(double, range(100), 20), list(range(0, 200, 2)))
        self.assertEqual(storage.overlapped(double, []), [])

    def test_the_earliest_error_is_raised_once_the_calls_under_way_have_ended(self):
        later_has_failed, started = threading.Event(), []

        def fail(number):
            started.append(number)
            if number == 0:
                later_has_failed.wait(60)
            later_has_failed.set()
            raise ValueError(number)

        with self.assertRaisesRegex(ValueError, "^0$"):
            storage.overlapped(fail, range(100), 2)
        self.assertCountEqual(started, [0, 1])

    def test_nested_calls_end_even_if_they_want_more_threads_than_there_are(self):
        def add_up(count):
            return sum(storage.overlapped(abs, range(count), threads.MAX_IN_FLIGHT))

        counts = range(100, 140)
        self.assertEqual(storage.overlapped(add_up, counts), [sum(range(n)) for n in counts])


if __name__ == "__main__":
    support.main()

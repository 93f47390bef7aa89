"""Keeps the ledger's holds in step with the journal, from the start of a term to its end."""

from rebalancer.journal import Journal, Move
from rebalancer.store import Store
from syncer.accounts import Hold, HoldKind
from syncer.book import PATIENCE, Book


def restore_holds(book: Book, journal: Journal, now: float) -> None:
    for move in journal.record.moves.values():
        if move.origin.tenant != book.name or move.held(book) or now >= journal.deadline(move):
            continue
        if not move.replacement:
            move.hold(book)
        elif _is_pending(book, move.replacement):
            book.hold_for(book.pods.items[move.replacement], move.target, HoldKind.NOMINATED).move = move.uid
    for uid, (name, node, began) in journal.record.preemptions.items():
        if name == book.name and _is_pending(book, uid) and now - began < PATIENCE:
            book.hold_for(book.pods.items[uid], node, HoldKind.NOMINATED).since -= now - began


def renew_hold(book: Book, move: Move) -> None:
    """The ledger ends a reservation after PATIENCE, and a move can take longer."""
    if (hold := move.held(book)) and book.ledger.clock() - hold.since > PATIENCE / 2:
        hold.since = book.ledger.clock()


def note_inheritance(journal: Journal, store: Store, hold: Hold) -> None:
    """A listener on a book's holds: filter has handed a move's room to a pod."""
    move = journal.record.moves.get(hold.move)
    if move is not None and hold.kind is not HoldKind.MOVE and move.replacement != hold.key:
        move.replacement = hold.key
        store.save_soon()


def release_holds(book: Book, journal: Journal) -> None:
    """The next leader, even if it is this process, takes them from the stored journal."""
    for hold in list(book.reservations.values()):
        if hold.move or hold.key in journal.record.preemptions:
            book.release(hold)


def _is_pending(book: Book, uid: str) -> bool:
    pod = book.pods.items.get(uid)
    return pod is not None and not (pod.node or pod.ended or uid in book.holds)

"""Shows frames in a window."""

import os
import sys

from rlrun.records import Array

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")  # SDL would swallow SIGTERM.

import pygame


class Window:
    """Shows RGB frames at `fps`. Once the user closes the window, further frames are dropped without waiting."""

    def __init__(self, title: str, fps: float) -> None:
        self._fps = fps
        self._clock = pygame.time.Clock()
        self._is_open = True
        pygame.display.set_caption(title)

    def show(self, frame: Array) -> None:
        if not self._is_open:
            return
        picture = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        screen = pygame.display.get_surface() or pygame.display.set_mode(picture.get_size())
        screen.blit(picture, (0, 0))
        pygame.display.flip()
        self._clock.tick(self._fps)
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            self.close()

    def close(self) -> None:
        self._is_open = False
        pygame.display.quit()


def finds_display() -> bool:
    """Says whether there is a display. If not, it selects SDL's dummy driver, so that rendering prints no errors."""
    if sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        return True
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    return False


def open_window(title: str, fps: float) -> Window | None:
    """Returns None if there is no display to open a window on."""
    try:
        pygame.display.init()
    except pygame.error:
        return None
    return None if pygame.display.get_driver() in ("dummy", "offscreen") else Window(title, fps)

"""Starting Qt and OpenGL as napari does. Either can abort, so `doctor` runs this in a child."""

import ctypes
from collections.abc import Iterator
from pathlib import Path


def binding() -> Iterator[tuple[str, str]]:
    import qtpy

    yield "binding", f"{qtpy.API_NAME} with Qt {qtpy.QT_VERSION}"


def screen() -> Iterator[tuple[str, str]]:
    yield from binding()
    from qtpy import API_NAME
    from qtpy.QtCore import QLibraryInfo
    from qtpy.QtWidgets import QApplication

    # Qt blames xcb-cursor whatever went wrong. The loader names the library that is really missing.
    plugins = Path(QLibraryInfo.path(QLibraryInfo.LibraryPath.PluginsPath))
    for plugin in plugins.glob("platforms/libqxcb.so"):
        try:
            ctypes.CDLL(str(plugin))
        except OSError as error:
            yield "unloadable", str(error)
    application = QApplication(["tomoloop"])
    yield "platform", application.platformName()

    from vispy.app import Canvas
    from vispy.gloo import gl

    canvas = Canvas(app=API_NAME, show=True, size=(1, 1), decorate=False)
    canvas.set_current()
    yield "opengl", gl.glGetParameter(gl.GL_VERSION)
    yield "renderer", gl.glGetParameter(gl.GL_RENDERER)
    canvas.close()

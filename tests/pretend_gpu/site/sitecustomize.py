"""Python imports this as it starts. The pretend GPU then arrives with torch, if that ever does."""

import sys
from importlib.machinery import PathFinder


class AfterTorch:
    def find_spec(self, name, path, target=None):
        if name != "torch":
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_install(module):
            execute(module)
            from tests.pretend_gpu.runtime import install

            install()

        spec.loader.exec_module = execute_and_install
        return spec


sys.meta_path.insert(0, AfterTorch())

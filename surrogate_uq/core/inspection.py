"""Looking at a fitted model: its slices, its surfaces and its gradient.

As for a `Result`, the work is done in higher layers, which are imported on first use.
"""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

from surrogate_uq.core.estimate import Estimate


class Inspectable:
    """A base class with no state, for `Surrogate`."""

    def plot(
        self,
        ax: Any = None,
        *,
        inputs: str | Sequence[str | int] | None = None,
        output: str | int | None = None,
        at: Mapping[str, Any] | None = None,
    ) -> Any:
        """Draw the function and its 95% band along each input, with the others held fixed.

        A model of a curve or a field draws its prediction at the held point instead.

        Parameters
        ----------
        ax : matplotlib Axes, or a sequence of them, optional
            Where to draw: axes for each panel, or one to be divided among the panels. By default,
            a new figure.
        inputs : str or sequence of str, optional
            The inputs that get a panel. By default the twelve strongest.
        output : str or int, optional
            The name or position of the output. By default the first.
        at : dict, optional
            Values at which to hold inputs. By default, the runs' median or commonest level.

        Returns
        -------
        Axes or ndarray of Axes
            One for each panel.
        """
        return import_module("surrogate_uq.report.plots").plot_slices(self, ax, inputs, output, at)

    def plot_surface(
        self,
        ax: Any = None,
        *,
        inputs: Sequence[str | int] | None = None,
        output: str | int | None = None,
        at: Mapping[str, Any] | None = None,
    ) -> Any:
        """Draw the function over two inputs, beside the half-width of its 95% band.

        Parameters
        ----------
        ax : matplotlib Axes, or a pair of them, optional
            Where to draw. By default, a new figure.
        inputs : pair of str, optional
            The inputs across and upwards. By default the two strongest.
        output : str or int, optional
            The name or position of the output. By default the first.
        at : dict, optional
            Values at which to hold other inputs. By default, the runs' median or commonest level.

        Returns
        -------
        ndarray of two Axes
        """
        return import_module("surrogate_uq.report.plots").plot_surface(self, ax, inputs, output, at)

    def gradient(self, X: Any, *, paths: int = 256) -> Estimate:
        """The function's derivative in each input, with its uncertainty, at each row of `X`.

        Parameters
        ----------
        X : array, tensor or DataFrame of shape (n, d)
            The inputs. A DataFrame's columns are matched by name, if the model was fitted on one.
        paths : int, default 256
            The number of sampled functions, whose slopes give the uncertainty.

        Returns
        -------
        Estimate of shape (n, d), or (n, d, outputs)
            Its value is the gradient of `predict`, in the units of the data. It is NaN for an input
            that is categorical, or that the runs never vary.

        Examples
        --------
        >>> import numpy as np, surrogate_uq as suq
        >>> X = np.linspace(0, 3, 12)[:, None]
        >>> model = suq.ExactGP("rbf", hyperparameters="map").fit(X, np.sin(X[:, 0]))
        >>> model.gradient([[1.0]]).value.round(2)
        array([[0.54]])
        """
        return import_module("surrogate_uq.analysis.gradient").gradient(self, X, paths)
